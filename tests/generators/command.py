"""The command line of a generator of programs."""

import argparse
import collections
import sys
import warnings


def run_seeds(description, flag, run_seed):
    """Calls run_seed(seed, whether the flag is given, a counter), and prints the counts.

    It fails if a seed does, or if more than one in a hundred is excused.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument(flag, dest="flag", action="store_true")
    options, reached = parser.parse_args(), collections.Counter()
    warnings.simplefilter("ignore")
    for seed in range(options.first_seed, options.first_seed + options.count):
        try:
            run_seed(seed, options.flag, reached)
        except AssertionError as error:
            reached["failed"] += 1
            print(error, end="\n\n", flush=True)
    for name, count in sorted(reached.items()):
        print(f"{count:6} {name}")
    sys.exit(bool(reached["failed"]) or reached["excused"] > 1 + options.count // 100)
