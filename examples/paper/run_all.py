"""Run every experiment of the paper, and the comparison of solvers."""

import appendix
import figure1
import figure2
import figure3
import table1
import wall_time
from runner import main

if __name__ == "__main__":
    main(__doc__, table1.run, appendix.run, figure1.run, figure2.run, figure3.run, wall_time.run)
