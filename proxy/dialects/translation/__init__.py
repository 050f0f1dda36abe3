"""Lets a target that speaks only chat serve the other dialects.

Each module turns its dialect's request into a chat request, and has a *writer*, which turns the
chat answer back. Text streams as it comes. Tool calls are written whole, at the end.
"""
