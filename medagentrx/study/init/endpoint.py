"""The endpoint that `init`'s options describe."""

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.errors import InputError
from medagentrx.graders.judge import Judge
from medagentrx.models.prompts import PROMPT, Prompt
from medagentrx.outcomes.texts import TextTask
from medagentrx.study.init.choices import Choices


def endpoint_of(
    choices: Choices, url: str | None, models: tuple[str, ...], max_tokens: int | None, remote: bool
) -> EndpointSpec | None:
    """Unless it is told the `models`, it lists the current prompt's or, failing that, the judge's."""
    task, current = choices.task, choices.current_model
    if url is None:
        if models or max_tokens or remote:
            raise InputError(
                "`--endpoint-models`, `--max-tokens` and `--allow-remote-endpoint` need an `--endpoint`."
            )
        return None
    if not isinstance(task, TextTask):
        raise InputError(f"`--endpoint` has no meaning when the task is {task.name}. Add `--task graded`.")
    if not models and current and current.format == PROMPT:
        models = (Prompt.of(current.content).model,)
    if not models and not current and task.grader == Judge.name:
        models = (Judge(task, choices.grader_source).model,)
    if not models:
        raise InputError("Name the models that a candidate may call, with `--endpoint-models`.")
    spec = EndpointSpec(url, models, max_tokens or EndpointSpec.max_tokens, remote=remote)
    spec.require_allowed()
    return spec
