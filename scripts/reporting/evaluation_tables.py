"""Formats an evaluation's metrics as text tables."""

from statistics import mean

from egoview.agents.evaluation.summary import EvaluationSummary
from egoview.core.formatting import format_count, format_option
from egoview.scripts.reporting.table_format import (
    MIN_RELIABLE_SAMPLE_SIZE,
    MISSING_VALUE,
    TextTable,
    format_number,
    format_percent,
    format_with_interval,
)

MAX_GLIMPSE_COLUMNS = 6
MAX_CLASS_COLUMNS = 12


def format_policy_name(name: str, summary: EvaluationSummary) -> str:
    """Return the label of a policy in tables and legends, which marks upper bounds."""
    return f"{name} (upper bound)" if summary["policies"][name]["bound"] else name


def format_evaluation_caption(summary: EvaluationSummary) -> str:
    """Return a sentence that states the split and its numbers of scenes and episodes."""
    split_note = ", split by view" if summary["split_by"] == "view" else ""
    return (
        f"On {summary['split']}{split_note}: {format_count(summary['scenes'], 'scene')}, "
        f"{format_count(summary['episodes'], 'episode')}."
    )


def _format_difference(summary: EvaluationSummary, name: str, other_name: str) -> str:
    """Return the final accuracy of `name` minus that of `other_name`, or "" if they are one."""
    pair = summary["pairs"][name].get(other_name)
    return format_with_interval(pair["difference"], pair["interval"], "+") if pair else ""


def _format_accuracy_note(summary: EvaluationSummary) -> str:
    policies = summary["policies"]
    has_several_seeds = any(len(policy["seeds"]) > 1 for policy in policies.values())
    resampled_units = "scenes and seeds" if has_several_seeds else "scenes"
    sentences = [
        f"Parentheses give 95% bootstrap confidence intervals over {resampled_units}. All policies "
        "start from the same viewpoints, so the differences in final accuracy are paired.",
        f"Always predicting the majority class scores {format_percent(summary['commonest'])}%.",
    ]
    if summary["scenes"] < MIN_RELIABLE_SAMPLE_SIZE:
        sentences.append(
            f"With fewer than {MIN_RELIABLE_SAMPLE_SIZE} scenes, the intervals are too narrow and "
            "the results are only indicative."
        )
    if "random-moves" in policies:
        sentences.append(
            "random-moves and sweep use the agent's recognizer, which was trained on the views "
            "that the agent selects, so they are at a disadvantage. For a fair baseline, train a "
            f"run with the random agent, and pass it to evaluate as {format_option('baseline')}."
        )
    if any(policy["bound"] for policy in policies.values()):
        recognizer_owner = "the agent's" if "random-moves" in policies else "the random agent's"
        sentences.append(
            "The upper bounds are not agents: oracle uses the true label to select the next best "
            "view, and all-views sums the scores of every view, informative or not. They apply "
            f"only to {recognizer_owner} recognizer, and an agent can exceed all-views."
        )
    return " ".join(sentences)


def build_accuracy_table(summary: EvaluationSummary) -> TextTable:
    """Return each policy's accuracy after each glimpse, and its difference from the first's."""
    policies = summary["policies"]
    primary_name = next(iter(policies))
    glimpse_count = len(policies[primary_name]["accuracy"])
    early_glimpse_counts = range(1, min(glimpse_count, MAX_GLIMPSE_COLUMNS))
    compares_to_random = "random" in policies and primary_name != "random" and len(policies) > 2

    header = ["policy"]
    header += [format_count(count, "glimpse") for count in (*early_glimpse_counts, glimpse_count)]
    header.append(f"{primary_name} minus policy")
    if compares_to_random:
        header.append("policy minus random")
    rows = [header]
    for name, policy in policies.items():
        row = [format_policy_name(name, summary)]
        row += [format_percent(policy["accuracy"][count - 1]) for count in early_glimpse_counts]
        row.append(format_with_interval(policy["accuracy"][-1], policy["interval"][-1]))
        row.append(_format_difference(summary, primary_name, name))
        if compares_to_random:
            row.append(_format_difference(summary, name, "random"))
        rows.append(row)
    return TextTable("Accuracy (%)", _format_accuracy_note(summary), rows)


def _build_seed_table(summary: EvaluationSummary) -> TextTable:
    rows = [["policy", "accuracy per seed (%)", "steps", "total time (s)", "pretraining (s)"]]
    for name, policy in summary["policies"].items():
        cost_cells = [MISSING_VALUE] * 3
        if runs := policy["training"]:
            step_count = mean(run["steps"] for run in runs)
            pretraining_seconds = mean(run["pretraining_seconds"] or 0 for run in runs)
            total_seconds = pretraining_seconds + mean(run["seconds"] for run in runs)
            cost_cells = [
                f"{cost:,.0f}" for cost in (step_count, total_seconds, pretraining_seconds)
            ]
        accuracies = ", ".join(format_percent(curve[-1]) for curve in policy["seeds"])
        rows.append([format_policy_name(name, summary), accuracies, *cost_cells])
    note = (
        "Steps and times are means over seeds. They exclude the training of third-party encoders, "
        "such as timm's."
    )
    return TextTable("Seeds and training cost", note, rows)


def _build_calibration_table(summary: EvaluationSummary) -> TextTable:
    rows = [
        ["policy", "ECE (%)", "log loss", "threshold (%)", "glimpses", "accuracy (%)", "change"]
    ]
    for name, policy in summary["policies"].items():
        calibration, stopping = policy["calibration"], policy["stopping"]
        if not calibration:
            continue
        stopping_cells = [MISSING_VALUE] * 4
        if stopping and (point := stopping["own"]):
            stopping_cells = [
                format_number(100 * point["confidence"], 0),
                format_number(point["glimpses"]),
                format_percent(point["accuracy"]),
                format_with_interval(point["change"], point["change_interval"], "+"),
            ]
        error_cell = format_percent(calibration["error"][-1])
        rows.append([name, error_cell, format_number(calibration["log_loss"][-1]), *stopping_cells])
    note = (
        "ECE is the expected calibration error after the last glimpse: the mean gap between "
        "confidence and accuracy. With early stopping, an episode ends when the confidence reaches "
        "the threshold. The last three columns give the resulting mean number of glimpses, the "
        "accuracy, and its change from the accuracy with all glimpses."
    )
    return TextTable("Calibration and early stopping", note, rows)


def _build_class_table(summary: EvaluationSummary) -> TextTable:
    primary_accuracies = next(iter(summary["policies"].values()))["per_class"]
    worst_classes = sorted(primary_accuracies, key=primary_accuracies.__getitem__)
    visible_classes = [
        name for name in primary_accuracies if name in worst_classes[:MAX_CLASS_COLUMNS]
    ]
    rows = [["policy", *visible_classes, "mean"]]
    for name, policy in summary["policies"].items():
        accuracies = [policy["per_class"][class_name] for class_name in visible_classes]
        accuracies.append(mean(policy["per_class"].values()))
        rows.append([format_policy_name(name, summary), *map(format_percent, accuracies)])
    note = "After the last glimpse. The mean weights all classes equally (balanced accuracy)."
    if len(visible_classes) < len(primary_accuracies):
        note += (
            f" Only the first policy's {len(visible_classes)} least accurate classes are shown. "
            "The JSON and CSV outputs have all classes."
        )
    return TextTable("Per-class accuracy (%)", note, rows)


def build_evaluation_tables(summary: EvaluationSummary) -> dict[str, TextTable]:
    """Return the tables that have rows, among "accuracy", "seeds", "calibration" and "classes"."""
    tables = {
        "accuracy": build_accuracy_table(summary),
        "seeds": _build_seed_table(summary),
        "calibration": _build_calibration_table(summary),
        "classes": _build_class_table(summary),
    }
    if "random-moves" in summary["policies"]:  # `evaluate` has one run; only `compare` has seeds.
        del tables["seeds"]
    return {name: table for name, table in tables.items() if len(table.rows) > 1}
