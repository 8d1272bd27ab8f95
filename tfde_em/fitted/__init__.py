"""A fitted model on users' tables: their events, their values outside it, and chunks of rows."""
