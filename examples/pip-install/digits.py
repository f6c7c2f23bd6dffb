"""Learns to read handwritten digits, from the small set that comes with scikit-learn."""

import pickle
import sys
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC


def main(destination: Path) -> None:
    images, labels = load_digits(return_X_y=True)
    known, unseen, known_labels, unseen_labels = train_test_split(images, labels, random_state=0)
    model = SVC(gamma=0.001).fit(known, known_labels)
    print(f"Read {model.score(unseen, unseen_labels):.1%} of {len(unseen)} unseen digits correctly")
    destination.write_bytes(pickle.dumps(model))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
