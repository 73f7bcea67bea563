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
    """Unless it is told the `models` that candidates may call, it lists the current prompt's, if any."""
    task, current = choices.task, choices.current_model
    if url is None:
        if models or max_tokens or remote:
            raise InputError(
                "`--endpoint-models`, `--max-tokens` and `--allow-remote-endpoint` need an `--endpoint`."
            )
        return None
    if not isinstance(task, TextTask):
        raise InputError(f"`--endpoint` has no meaning when the task is {task.name}. Add `--task graded`.")
    prompt = Prompt.of(current.content) if current and current.format == PROMPT else None
    judge = Judge(task, choices.grader_source).model if task.grader == Judge.name else None
    if not models and prompt:
        if prompt.model == judge:
            raise InputError(
                f"The judge `{judge}` is also the current prompt's model, so a candidate could try its "
                "outputs on the judge before it gives them. Name another judge in the rubric or, to accept "
                f"that, say `--endpoint-models {judge}`."
            )
        models = (prompt.model,)
    if not models and (current or not judge):
        raise InputError("Name the models that a candidate may call, with `--endpoint-models`.")
    usual = max(EndpointSpec.max_tokens, prompt.request.get("max_tokens", 0) if prompt else 0)
    spec = EndpointSpec(url, models, max_tokens or usual, remote=remote)
    spec.require_allowed()
    return spec
