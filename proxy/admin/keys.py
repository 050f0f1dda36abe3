"""The routes for keys."""

from proxy.admin.question import Answer, Question
from proxy.books import Books
from proxy.config.policies import KeyTerms, Name


class NewKey(KeyTerms):
    name: Name


async def listing(books: Books, question: Question) -> Answer:
    question.check_params(())
    return {"keys": [key.describe() for key in books.keys.all()]}


async def create(books: Books, question: Question) -> Answer:
    terms = question.parsed(NewKey)
    is_first = not books.keys.ever_defined
    key, secret = books.keys.create(terms.name, terms)
    books.keys.require_keys()
    await books.database.committed()
    return key.describe() | {"secret": secret, "first": is_first}


async def revoke(books: Books, question: Question, name: str) -> Answer:
    key = books.keys.revoke(name)
    await books.database.committed()
    return key.describe()
