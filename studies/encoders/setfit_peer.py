"""SetFit with its default arguments. It runs as a script, in SetFit's virtual environment.

It reads job.json and writes predictions.json, both in the working directory.
"""

import json
import time
from pathlib import Path


def main() -> None:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    job = json.loads(Path("job.json").read_text())
    start = time.process_time()
    model = SetFitModel.from_pretrained(job["model"])
    train_dataset = Dataset.from_dict({"text": job["texts"], "label": job["labels"]})
    Trainer(model, TrainingArguments(save_strategy="no", report_to="none"), train_dataset).train()
    seconds = time.process_time() - start
    predictions = model.predict(job["test"]).tolist()
    Path("predictions.json").write_text(json.dumps({"seconds": seconds, "predictions": predictions}))


if __name__ == "__main__":
    main()
