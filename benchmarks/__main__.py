"""Runs the speed benchmarks one after another, each in a process of its own, and repeats their targets at the end."""

import argparse
import subprocess
import sys

BENCHMARKS = (
    "decorators",
    "guard",
    "ingest",
    "scoring",
    "live",
    "history",
    "commands",
    "chain",
    "all_pairs",
    "pages",
    "plugin",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="smaller inputs")
    arguments = parser.parse_args()
    missed, failed = [], []
    for name in arguments.names or BENCHMARKS:
        command = [sys.executable, "-u", "-m", f"benchmarks.{name}", *["--quick"] * arguments.quick]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                missed += [f"  {name}: {' '.join(line.split())}"] * ("MISSED" in line)
        failed += [name] * bool(process.returncode)
        print()
    print("\n".join(["Targets missed:", *missed]) if missed else "No target was missed.")
    if missed and arguments.quick:
        print("Fixed costs weigh more on these small inputs. The targets are for the full run.")
    sys.exit(f"These gave a wrong answer or did not finish: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
