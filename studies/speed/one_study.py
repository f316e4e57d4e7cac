"""One default study of the small CNN, which prints its CPU time and test accuracy as JSON.

release.py runs it with several versions of slamtune on PYTHONPATH, so it uses only the API that all of them have.
"""

import json
import sys
import tempfile
import time

import numpy as np

import slamtune


def main(arrays_path: str) -> None:
    x, y, x_test, y_test = np.load(arrays_path).values()
    with tempfile.TemporaryDirectory() as directory:
        start = time.process_time()
        result = slamtune.tune(slamtune.Data.from_arrays(x, y), model="cnn", directory=directory, progress=False)
        cpu_seconds = time.process_time() - start
        accuracy = 100 * float(np.mean(result.predict(x_test) == y_test))
        print(json.dumps({"CPU seconds": cpu_seconds, "chosen": result.best_algorithm, "accuracy": accuracy}))


if __name__ == "__main__":
    main(sys.argv[1])
