"""Letta's command line, for its own virtual environment, after making the tables it needs."""

import os

import nltk
from letta.main import app
from letta.orm import Base
from sqlalchemy import create_engine

# The wheel has no migrations.
database = os.environ["LETTA_PG_URI"].partition("?")[0].replace("://", "+pg8000://")
Base.metadata.create_all(create_engine(database))
# It would fetch a sentence splitter at start, which archives do not use.
nltk.download = lambda *_, **__: True
app()
