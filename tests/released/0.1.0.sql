BEGIN TRANSACTION;
CREATE TABLE batch (shipper INTEGER NOT NULL, number INTEGER NOT NULL, last INTEGER NOT NULL);
CREATE TABLE budgets (id TEXT PRIMARY KEY, since REAL NOT NULL, caught_up INTEGER NOT NULL);
INSERT INTO "budgets" VALUES('7fa71f01e4af55d6',1798224054.21056,0);
INSERT INTO "budgets" VALUES('aa652309a0c973d3',1798224054.21056,0);
INSERT INTO "budgets" VALUES('e37a6c2661e9c489',1798224054.21056,1);
CREATE TABLE candidates (alert TEXT PRIMARY KEY, mark TEXT UNIQUE, until INTEGER, body BLOB);
CREATE TABLE copying (copied INTEGER NOT NULL, fixed INTEGER NOT NULL);
INSERT INTO "copying" VALUES(0,0);
CREATE TABLE counters (
        budget TEXT, window INTEGER, subject TEXT, charged INTEGER NOT NULL DEFAULT 0,
        earlier INTEGER NOT NULL DEFAULT 0, plan TEXT NOT NULL DEFAULT '',
        alerted TEXT NOT NULL DEFAULT '', PRIMARY KEY (budget, window, subject)
    ) WITHOUT ROWID;
INSERT INTO "counters" VALUES('e37a6c2661e9c489',0,'ada',3500000,0,'','');
CREATE TABLE deliveries (
        alert TEXT, receiver TEXT, host TEXT, time REAL, body BLOB, state TEXT, attempts INTEGER,
        due REAL, error TEXT, published INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (alert, receiver)
    );
CREATE TABLE entries (place INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE facts (
        name TEXT PRIMARY KEY, value TEXT NOT NULL, version INTEGER NOT NULL,
        is_copied INTEGER NOT NULL
    );
CREATE TABLE journal (place INTEGER PRIMARY KEY, record BLOB NOT NULL);
INSERT INTO "journal" VALUES(1,CAST('{"id":"066379aa1164a250f933a6a53b1fca53","time":"2026-12-25T18:40:55.723170Z","trace_id":"4e507ecd12a5b2e0eacf362f5c6a3e0e","key":"app","team":"","user":"ada","session":"","tags":{},"client":"","billing":"api","method":"POST","endpoint":"/v1/chat/completions","stream":false,"requested_model":"gpt-4o","upstream":"openai","model":"gpt-4o","status":200,"outcome":"ok","error":"","fallback":"","refused_by":"","flags":[],"edits":[],"input_tokens":1000,"cache_read_tokens":0,"cache_write_tokens":0,"output_tokens":100,"reasoning_tokens":0,"counted_input_tokens":10,"counted_parts":{"last_turn":7},"tokens_by_part":{"last_turn":1000},"usd_by_part":{"last_turn":"0.002500000"},"findings":[],"tools":{},"tools_called":[],"tools_usd":"0.000000000","usage_source":"reported","cost_usd":"0.003500000","list_cost_usd":"0.003500000","cost_source":"price_list","price_version":"genai-prices 0.4.0","charges":[{"budget":"each","subject":"ada","window_start":"1970-01-01T00:00:00Z","usd":"0.003500000"}],"overshoot_usd":"0.000000000","duration_ms":9.556,"first_token_ms":null,"stages":[{"name":"authenticate","start_ms":0.0,"duration_ms":0.168},{"name":"parse","start_ms":0.168,"duration_ms":0.139},{"name":"tokenize","start_ms":0.307,"duration_ms":0.269},{"name":"route","start_ms":0.576,"duration_ms":0.071},{"name":"admit","start_ms":0.647,"duration_ms":0.06},{"name":"call","start_ms":0.707,"duration_ms":8.603},{"name":"relay","start_ms":9.31,"duration_ms":0.056},{"name":"settle","start_ms":9.366,"duration_ms":0.19}],"attempts":[{"upstream":"openai","requested_model":"gpt-4o","model":"gpt-4o","status":200,"error":"","start_ms":1.999,"connect_ms":5.396,"duration_ms":7.373,"input_tokens":1000,"cache_read_tokens":0,"cache_write_tokens":0,"output_tokens":100,"reasoning_tokens":0,"usage_source":"reported","cost_usd":"0.003500000","list_cost_usd":"0.003500000","cost_source":"price_list","usd_by_kind":{"input":"0.002500000","output":"0.001000000"},"cache_saved_usd":"0.000000000","provider":"openai","tier":{},"items":[{"model":"","counts":{"input_tokens":1000,"output_tokens":100}}],"price_gaps":[]}]}' AS BLOB));
CREATE TABLE kept_holds (thing BLOB PRIMARY KEY, owed BLOB NOT NULL);
CREATE TABLE keys (digest BLOB PRIMARY KEY, terms BLOB NOT NULL);
INSERT INTO "keys" VALUES(X'82DDA9C8E6007EA7B1407474D41D8AE96040D879659BAF30842FCDDADFC06AAD',CAST('{"name":"app","source":"created","team":"","user":"ada","tags":{},"models":null,"upstreams":null,"created_at":1798224054.2196946,"expires_at":null,"revoked_at":null}' AS BLOB));
CREATE TABLE openings (slot INTEGER PRIMARY KEY, record BLOB NOT NULL, owed BLOB);
INSERT INTO "openings" VALUES(2,CAST('{"id":"066379aa119c76ef74808d73110cc244","time":"2026-12-25T18:40:55.737462Z","trace_id":"63f12e7cad6f2c72b2d9e9973170b90b","key":"app","team":"","user":"ada","session":"","tags":{},"client":"","billing":"api","method":"POST","endpoint":"/v1/chat/completions","stream":false,"requested_model":"gpt-4o","upstream":"openai","model":"gpt-4o","status":0,"outcome":"interrupted","error":"interrupted","fallback":"","refused_by":"","flags":[],"edits":[],"input_tokens":10,"cache_read_tokens":0,"cache_write_tokens":0,"output_tokens":0,"reasoning_tokens":0,"counted_input_tokens":10,"counted_parts":{"last_turn":7},"tokens_by_part":{},"usd_by_part":{},"findings":[],"tools":{},"tools_called":[],"tools_usd":"0.000000000","usage_source":"estimated","cost_usd":"0.000025000","list_cost_usd":"0.000025000","cost_source":"price_list","price_version":"genai-prices 0.4.0","charges":[{"budget":"each","subject":"ada","window_start":"1970-01-01T00:00:00Z","usd":"0.000025000"}],"overshoot_usd":"0.000000000","duration_ms":0.693,"first_token_ms":null,"stages":[],"attempts":[{"upstream":"openai","requested_model":"gpt-4o","model":"gpt-4o","status":0,"error":"interrupted","start_ms":0.397,"connect_ms":null,"duration_ms":0.238,"input_tokens":10,"cache_read_tokens":0,"cache_write_tokens":0,"output_tokens":0,"reasoning_tokens":0,"usage_source":"estimated","cost_usd":"0.000025000","list_cost_usd":"0.000025000","cost_source":"price_list","usd_by_kind":{"input":"0.000025000"},"cache_saved_usd":"0.000000000","provider":"openai","tier":{},"items":[{"model":"","counts":{"input_tokens":10}}],"price_gaps":[]}]}' AS BLOB),CAST('[25000,[["e37a6c2661e9c489",0,"ada"]],null]' AS BLOB));
CREATE TABLE origins (origin TEXT PRIMARY KEY);
CREATE TABLE overrides (
        name TEXT, subject BLOB, nanos INTEGER NOT NULL, expires_at REAL,
        PRIMARY KEY (name, subject)
    );
INSERT INTO "overrides" VALUES('each',CAST('"ada"' AS BLOB),7000000000,NULL);
CREATE TABLE raised (key TEXT PRIMARY KEY, until REAL NOT NULL);
CREATE TABLE stored (
        digest BLOB PRIMARY KEY, owner TEXT NOT NULL, unpaid BLOB
    ) WITHOUT ROWID;
CREATE INDEX pending ON deliveries (receiver, due) WHERE state = 'pending';
CREATE INDEX unpublished ON deliveries (alert) WHERE NOT published;
CREATE INDEX uncopied ON facts (name) WHERE NOT is_copied;
COMMIT;
PRAGMA user_version = 4;
