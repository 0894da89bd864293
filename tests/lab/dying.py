"""Runs a node's core, and kills it just before its Nth lasting act: python dying.py CORE N.

Python announces each such act to audit hooks, so the product needs no help for this.
"""

import os
import runpy
import signal
import sys

ACTS = {"os.rename", "os.remove", "os.link", "os.symlink", "shutil.rmtree", "subprocess.Popen", "os.kill"}


def main():
    core, left = sys.argv[1], int(sys.argv[2])

    def count(event, arguments):
        nonlocal left
        # What rmtree removes inside a folder is one act, and so is a signal with the SIGCONT that follows it.
        minor = (event == "os.remove" and arguments[1] != -1) or (event == "os.kill" and arguments[1] == signal.SIGCONT)
        if event in ACTS and not minor:
            left -= 1
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    sys.argv = [core]
    runpy.run_path(core, run_name="__main__")


main()
