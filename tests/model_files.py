"""Helpers for tests of what model files hold."""

import json

from tfde_em.io.values import ValueReader, ValueWriter


def read_back(writer, data):
    """The value that a writer's JSON and arrays stand for. It may hold no estimator."""
    arrays = {number: array.copy() for number, array in enumerate(writer.arrays)}
    return ValueReader(arrays, None).read(json.loads(json.dumps(data, allow_nan=False)))


def round_trip(value):
    """A schema, an encoder, a distribution or a record, as it comes back from a file."""
    writer = ValueWriter()
    return read_back(writer, writer.write(value))
