"""`palette eval --model`: has a real model work each query as a task, with and without the palette.

`client` asks the model, `variants` plays one task in one variant, `schedule` goes through the tasks
until it must stop, and `report` sums them up.
"""

from palette.extras import needs

with needs("pydantic-ai"):
    from palette.cli.model_eval.report import print_model_evaluation
    from palette.cli.model_eval.schedule import evaluate_model

__all__ = ["evaluate_model", "print_model_evaluation"]
