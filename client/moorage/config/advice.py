"""Warnings: what is valid, and probably not what was meant."""

import re
from collections.abc import Iterator

from moorage.config.interpolation import uses_in
from moorage.config.meanings import meaning_of
from moorage.config.model import Model, is_dropped, models_in
from moorage.config.placement import Schedule
from moorage.config.problems import KeyPath, quoted
from moorage.config.resources import Gpu

MOST_GPUS_IN_A_MACHINE = 16
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

Advice = Iterator[tuple[KeyPath, str]]


def advice_on(configuration: Model) -> Advice:
    for use in uses_in(configuration):
        if "commands" in use.path and use.variable.startswith("secrets.") and not use.problem:
            reference = f"${{{{ {use.variable} }}}}"
            advice = f"Add {quoted(f'NAME={reference}')} to `env`, and write `$NAME`"
            yield use.path, f"has {quoted(reference)}, which stays as it is in commands. {advice}"
    for path, model in models_in(configuration):
        for key in model.model_fields_set:
            if is_dropped(type(model).model_fields[key]):
                yield (*path, key), f"has no effect: dstack has dropped it. {meaning_of(type(model), key)}"
        for name, value in getattr(model, "env", {}).items():
            if name.endswith("PATH") and re.search(rf"\$\{{?{re.escape(name)}\b", value or ""):
                yield (*path, "env"), f"does not expand {quoted(f'${name}')}. Write it out, or `export` it in a command"
        if getattr(model, "groups", None) and "resources" in model.model_fields_set:
            yield (*path, "resources"), "has no effect beside `groups`, which do not inherit it. Set it in each"
        if isinstance(model, Gpu):
            yield from ((path, phrase) for phrase in _on_gpu(model))
        elif isinstance(model, Schedule):
            yield from (
                ((*path, "cron", index), phrase) for index, line in enumerate(model.cron) for phrase in _on_cron(line)
            )


def _on_gpu(gpu: Gpu) -> Iterator[str]:
    for name in gpu.name or ():
        if re.search(r"\d(GB|x\d+)$|^(true|yes|on)$", name, re.IGNORECASE):
            yield f"takes {quoted(name)} for a model's name. Put `:` between the parts, as in `A100:80GB:2`"
    count = gpu.count.min or 0
    if count > MOST_GPUS_IN_A_MACHINE:
        is_model = count >= 1000 and not gpu.name
        meant = f"the model, write `RTX{count}`" if is_model else f"memory, write `{count}GB`"
        yield f"asks for {count} GPUs in one machine, since a bare number is a count. For {meant}"


def _on_cron(line: str) -> Iterator[str]:
    if number := re.search(r"(?<![/#\d])\d+", line.split()[-1]):
        day = WEEKDAYS[int(number.group())]
        fix = f"dstack counts from Monday, so write `{day[:3].lower()}` or the day that you mean"
        yield f"has the weekday {number.group()}, which is {day}. {fix}"
