"""Kernels beside users' own Numba code, under its settings, and in its cache."""

import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

import tfde_em

PACKAGE = Path(tfde_em.__file__).parent
# A kernel with helpers, one of them from another file.
MASS = """
import numpy as np
from tfde_em.distributions.normal import log_masses
print(np.exp(log_masses(np.array([1.0]), np.array([2.0])))[0])
"""
TRUE_MASS = pytest.approx(norm.cdf(2) - norm.cdf(1))


def run(code, folder, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_without_the_compiler_a_fit_and_a_query_say_why_they_cannot_run(tmp_path):
    model = tfde_em.TTDensity(2).fit(np.random.default_rng(0).normal(size=(50, 2)))
    model.save(tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    code = """
import pickle, numpy as np, tfde_em
X = np.random.default_rng(0).normal(size=(50, 2))
kinds = tfde_em.AutoDensity, tfde_em.GMMDensity, tfde_em.Imputer, tfde_em.Synthesizer
loaded = tfde_em.load("model"), pickle.load(open("pickle", "rb"))
for call in [kind().fit for kind in kinds] + [model.score for model in loaded]:
    try:
        call(X)
    except RuntimeError as error:
        print(error)
"""
    errors = run(code, tmp_path, NUMBA_DISABLE_JIT=1)
    assert len(errors) == 6 and all("NUMBA_DISABLE_JIT" in error for error in errors)


def test_users_overloads_and_ours_never_meet(tmp_path):
    code = """
import operator, numba, numpy as np, tfde_em
from numba import types
from numba.extending import intrinsic, overload

@overload(operator.add)
def add(pointer, count):
    if isinstance(pointer, types.CPointer):
        return lambda pointer, count: pointer[count] + 100

@intrinsic
def first(context, array):
    def lower(context, builder, signature, arguments):
        return context.make_array(array)(context, builder, arguments[0]).data
    return types.CPointer(array.dtype)(array), lower

print(numba.njit(lambda x: first(x) + 2)(np.arange(5.0)))
"""
    theirs, ours = run(code + MASS, tmp_path, NUMBA_CACHE_DIR=tmp_path)
    assert float(theirs) == 102 and float(ours) == TRUE_MASS


def test_the_import_gives_no_operator_a_new_meaning_on_numbas_own_types(tmp_path):
    code = """
import itertools, operator
from numba import types
from numba.core.registry import cpu_target

kinds = [types.int64, types.float32[::1], types.CPointer(types.float64), types.voidptr]
kinds += [types.UniTuple(types.int64, 2), types.none]
binary = "add iadd sub isub mul imul truediv getitem".split()
calls = [(len, 1), (operator.setitem, 3), *((getattr(operator, name), 2) for name in binary)]

def meanings():
    context = cpu_target.typing_context
    cpu_target.target_context.refresh()
    for function, count in calls:
        for arguments in itertools.product(kinds, repeat=count):
            try:
                yield context.resolve_function_type(function, arguments, {})
            except Exception:
                yield None

before = list(meanings())
import tfde_em
print(sum(map(bool, before)), sum(a != b for a, b in zip(before, meanings())))
"""
    defined, changed = map(int, run(code, tmp_path)[0].split())
    assert defined > 20 and changed == 0


def test_a_newer_numba_compiles_without_the_shortcuts(tmp_path):
    code = f"""
import sys, numba
numba.version_info = numba.version_info._replace(short=(99, 0))
{MASS}
print("tfde_em.kernels.shortcuts" in sys.modules)
"""
    mass, imported = run(code, tmp_path, NUMBA_CACHE_DIR=tmp_path)
    assert float(mass) == TRUE_MASS and imported == "False"


def test_a_changed_helper_in_a_zip_leaves_no_stale_kernel(tmp_path):
    def mass(old, new):
        with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
            for path in PACKAGE.rglob("*.py"):
                name = path.relative_to(PACKAGE.parent).as_posix()
                archive.writestr(name, path.read_text("utf-8").replace(old, new))
        code = f"import sys; sys.path.insert(0, {str(tmp_path / 'library.zip')!r}){MASS}"
        return float(run(code, tmp_path, HOME=tmp_path, XDG_CACHE_HOME=tmp_path)[0])

    assert mass("", "") == TRUE_MASS
    assert mass("(4 / u - 4)", "(5 / u - 5)") != TRUE_MASS


def test_two_cold_processes_cannot_swap_their_kernels(tmp_path):
    (tmp_path / "own.py").write_text("""
from tfde_em.kernels.compiler import kernel
@kernel
def half(values):
    return values[0] / 2
""")

    def half(dtype, cache):
        code = f"""
import numpy as np, own
print(own.half(np.ones(1, {dtype!r})), len(own.half.stats.cache_hits))
"""
        return run(code, tmp_path, NUMBA_CACHE_DIR=tmp_path / cache)

    assert half("float64", "first") == half("int64", "second") == ["0.5 0"]
    # Both found the cache empty. One wrote its index last, and the other its code.
    indexes = shutil.ignore_patterns("*.nbi")
    shutil.copytree(tmp_path / "second", tmp_path / "first", ignore=indexes, dirs_exist_ok=True)
    assert half("float64", "first") == ["0.5 1"]
