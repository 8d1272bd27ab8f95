"""A progress bar that changes nothing else in the process."""

from tqdm.std import TqdmDefaultWriteLock, tqdm


class Bar(tqdm):
    monitor_interval = 0  # or tqdm would start a thread


# tqdm's whole lock also spans processes, and making it fixes multiprocessing's start method.
Bar.set_lock(TqdmDefaultWriteLock.th_lock)
