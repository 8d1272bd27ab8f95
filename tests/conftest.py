import os

# Two test workers and their examples share the cores. Idle threads of BLAS or OpenMP would spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
