"""`Study`: one object for all that is done with a study, in its folder or through its server."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from medagentrx.audit.findings import Findings
from medagentrx.audit.releases import Release
from medagentrx.display import printable
from medagentrx.errors import InputError, LedgerError
from medagentrx.protocol.monitor.readings import Alarm
from medagentrx.store import names, recovery
from medagentrx.store.ledger import PathLike
from medagentrx.store.recovery import Recovered
from medagentrx.store.sets import Sources
from medagentrx.study.acts.base import Act, Reply
from medagentrx.study.acts.data import Added, Changed, ListedPart
from medagentrx.study.acts.declines import RevisionDeclineRequest, TurnedDown
from medagentrx.study.acts.enrolments import HOURS, InvitationRequest, Invited
from medagentrx.study.acts.keys import (
    AddRecoveryKeyRequest,
    KeyChanged,
    KeyRecoveryRequest,
    ReplaceApproverRequest,
    RotationRequest,
)
from medagentrx.study.acts.monitoring import MonitorResult
from medagentrx.study.acts.revisions import AdoptionRequest, EndorsementRequest, RenewalRequest, Revision
from medagentrx.study.acts.rollbacks import RolledBack
from medagentrx.study.handling import ANYONE, Handler
from medagentrx.study.methods import SupervisorMethods
from medagentrx.study.status import StudyStatus
from medagentrx.tables.reader import Encoded, Source

if TYPE_CHECKING:
    from medagentrx.client.remote import RemoteFindings, RemoteGuard

__all__ = [
    "Added",
    "Alarm",
    "Changed",
    "Invited",
    "KeyChanged",
    "ListedPart",
    "MonitorResult",
    "Recovered",
    "Release",
    "Revision",
    "RolledBack",
    "Study",
    "StudyStatus",
    "TurnedDown",
]


class _Folder:
    """A study on this machine. Its tables are kept between acts, until the plan's file changes."""

    def __init__(
        self, plan: Path, start: Callable[[PathLike | None], Handler], signing_key: PathLike | None
    ) -> None:
        self._plan, self._start, self._signing_key = plan, start, signing_key
        self._kept, self._stale = start(signing_key), False

    def _handler(self) -> Handler:
        # So that a plan which was edited, here or by another process, is the one that a command would read.
        try:
            unchanged = self._plan.read_bytes() == self._kept.plan.source
        except OSError:  # opening it again says what is wrong
            unchanged = False
        if self._stale or not unchanged:
            self._kept, self._stale = self._start(self._signing_key), False
        return self._kept

    def _send(self, request: Act[Reply]) -> Reply:
        try:
            return request.run(self._handler(), ANYONE)
        except LedgerError:  # another process may yet recover the ledger, so the next act reads it anew
            self._stale = True
            raise

    @property
    def findings(self) -> Findings:
        return Findings(self._kept.ledger.path)

    def recover(self, by: str, reason: str) -> Recovered:
        done = recovery.recover(self._kept.ledger.path, by, reason, self._signing_key)
        self._kept = self._start(self._signing_key)  # the old one may remember entries that are lost
        return done

    def change_key(self, request: RotationRequest) -> KeyChanged:
        if isinstance(request, KeyRecoveryRequest):  # this process may still hold the key, whose file is gone
            self._signing_key, self._stale = None, True
        done = self._send(request)
        self._signing_key, self._stale = done.file, True
        return done

    def close(self) -> None:
        """Nothing is held between acts."""


class Study(SupervisorMethods):
    """A locked test set with its plan and its ledger. Get one from `Study.create` or `Study.open`.

    Examples:
        ```python
        study = Study.create("cohort.csv", out="sepsis", current_model="v1.onnx", inputs=["age", "lactate"])
        meta = {"version": "2", "modification_id": "M1"}
        if study.submit(model="v2.onnx", model_meta=meta):
            result = study.check(model="v2.onnx", model_meta=meta, by="Data scientist")
        ```

    Whoever has the folder has the labels. Give an agent the address of a server, and an agent's token.
    """

    def __init__(self, link: "_Folder | RemoteGuard", mode: str, where: str) -> None:
        self._link, self._mode, self._where = link, mode, where

    @classmethod
    def create(cls, table: Source | None = None, *, quiet: bool = False, **options: Any) -> Self:
        """Lock a test set, as `medagentrx init` does, and open the new study.

        It asks no questions. Where it cannot tell, it raises `InputError` and names the option to give.

        Args:
            table: A file, a data frame or a `Query`, with a row for each case. `database=` and `query=`
                may stand in its place.
            quiet: Do not print what was decided, or the chance that a good model passes.
            **options: Those of `medagentrx init`, with underscores: `--y-true died` is `y_true="died"`. A
                repeatable one takes a value or a list. `types` (for `--type`), `missing` and `approver`
                also take a mapping. `current_model` may be a fitted estimator.
        """
        from medagentrx.power.advice import advice_on_power
        from medagentrx.study import creating
        from medagentrx.study.init.folder import initialise

        given = creating.from_keywords({"table": table, **options})

        def encoded(source: Any) -> Any:
            return Encoded(source, given.encoding) if given.encoding and isinstance(source, Path) else source

        source = creating.table_or_query(encoded(given.table), given.database, given.query)
        choices = creating.choices_of(given, encoded(given.known_answers))
        notes = initialise(source, given.out, choices, lambda question: "")
        if not quiet:
            print(printable("\n".join((*notes, advice_on_power(given.out)))))
        return cls.open(given.out, signing_key=given.signing_key)

    @classmethod
    def open(
        cls,
        where: PathLike = ".",
        token: str | None = None,
        *,
        mode: str = "thresholdout",
        ca_file: PathLike | None = None,
        timeout: float | None = None,
        patience: float | None = None,
        free_repeats: bool | None = None,
        ledger: PathLike | None = None,
        previous: Source | None = None,
        test_set: Source | None = None,
        release_set: Source | None = None,
        anchor: Source | None = None,
        best: Source | None = None,
        secondary_holdout: Source | None = None,
        signing_key: PathLike | None = None,
        seed: int | None = None,
        noise_scale: float | None = None,
        threshold: float | None = None,
        scheduler: str | None = None,
    ) -> Self:
        """Open a study by its folder, by its plan's file, or by the address of its server.

        `mode` is that of looks. `token`, `ca_file`, `timeout`, `patience` and `free_repeats` are for a
        server, as in `RemoteGuard`. The rest are for a folder, as in `Guard`, and name the custodian's files
        where those do not lie beside the plan. `scheduler` is the address of a Dask scheduler, whose workers
        then score any files.
        """
        served = _given(
            token=token, ca_file=ca_file, timeout=timeout, patience=patience, free_repeats=free_repeats
        )
        tables = _given(
            previous=previous,
            test_set=test_set,
            release_set=release_set,
            anchor=anchor,
            best=best,
            secondary_holdout=secondary_holdout,
        )
        if isinstance(where, str) and where.lower().startswith(("http://", "https://")):
            from medagentrx.client import RemoteGuard

            local = _given(
                ledger=ledger,
                signing_key=signing_key,
                seed=seed,
                noise_scale=noise_scale,
                threshold=threshold,
                scheduler=scheduler,
            )
            for name in tables | local:
                raise InputError(f"A server sets `{name}` itself. Leave it out.")
            return cls(RemoteGuard(where, mode=mode, **served), mode, where)
        for name in served:
            raise InputError(f"`{name}` is for a server. Give its address, which begins http:// or https://.")
        if not isinstance(where, str | os.PathLike):
            raise InputError(f"Give a study's folder or its server's address, not {type(where).__name__}.")
        if mode not in ("thresholdout", "exact"):
            raise InputError(f"`mode` is {mode!r:.40}. Choose `thresholdout` or `exact`.")
        # Absolute paths, since a notebook may change its folder before the plan is read again.
        plan = Path(where, names.PLAN).absolute() if Path(where).is_dir() else Path(where).absolute()
        ledger, signing_key = (each and Path(each).absolute() for each in (ledger, signing_key))
        tables = {k: Path(v).absolute() if isinstance(v, str | os.PathLike) else v for k, v in tables.items()}

        def start(signing_key: PathLike | None) -> Handler:
            handler = Handler.at(plan, ledger, Sources(**tables, scheduler=scheduler), signing_key, seed)
            handler.noise_scale, handler.threshold = noise_scale, threshold
            return handler

        return cls(_Folder(plan, start, signing_key), mode, os.fspath(where))

    def __repr__(self) -> str:
        return f"Study.open({self._where!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the connection to a server. A `with` block does this itself."""
        self._link.close()

    def _send(self, request: Act[Reply]) -> Reply:
        return self._link._send(request)

    @property
    def findings(self) -> "Findings | RemoteFindings":
        """What the validators found. That depends on test labels, so a server tells no agent."""
        return self._link.findings

    def adopt_plan(
        self, *, by: str | None = None, reason: str | None = None, end_checks: Collection[int] = ()
    ) -> Revision:
        """On a folder: put the plan's file in force, once you have revised it.

        A looser plan waits for `approve_plan`, if the old one has `approvals`. A revision ends every open
        check, so it stops first, unless `end_checks` holds their entries.
        """
        return self._send(AdoptionRequest(by=by, reason=reason, end_checks=end_checks))

    def renew_plan(
        self, *, by: str | None = None, reason: str | None = None, end_checks: Collection[int] = ()
    ) -> Revision:
        """On a folder, after `add_data`: revise the plan so that the next check reads the fresh patients.

        It edits the plan's file, and then does what `adopt_plan` does. The anchor stays the first model.
        """
        return self._send(RenewalRequest(by=by, reason=reason, end_checks=end_checks))

    def approve_plan(
        self,
        *,
        by: str,
        reason: str,
        key: PathLike,
        revision: int | None = None,
        end_checks: Collection[int] = (),
    ) -> Revision:
        """On a folder: sign the looser plan that waits. Its number must be given, as `revision`."""
        return self._send(
            EndorsementRequest(by=by, reason=reason, key=key, revision=revision, end_checks=end_checks)
        )

    def decline_plan(self, *, by: str, reason: str, key: PathLike, revision: int) -> TurnedDown:
        """On a folder: decline the looser plan that waits. Its file goes back to the plan in force."""
        return self._send(RevisionDeclineRequest(by=by, reason=reason, key=key, revision=revision))

    def invite(self, name: str, *, url: str, by: str | None = None, hours: float = HOURS) -> Invited:
        """On a folder: make the link from which that approver makes a passkey. It works once.

        `url` is the address at which they open the dashboard. If the plan names approvers already, they must
        sign for the passkey before it counts.
        """
        return self._send(InvitationRequest(name=name, url=url, by=by, hours=hours))

    def recover(self, *, by: str, reason: str) -> Recovered:
        """On a folder: go on from an old backup. What was spent stays spent, and rollbacks and alarms stand.

        Run it as the account that last wrote to the ledger, since that account remembers what was lost.
        """
        return self._folder().recover(by, reason)

    def _folder(self) -> _Folder:
        if not isinstance(self._link, _Folder):
            raise InputError("Only the custodian can do this, in the study's own folder. Open that folder.")
        return self._link

    def rotate_key(
        self,
        *,
        by: str,
        reason: str,
        new_key: PathLike | None = None,
        encrypt: bool = False,
        token_key: str | None = None,
    ) -> KeyChanged:
        """On a folder: hand the ledger to a new signing key. The first public key still verifies everything.

        The new key lies beside the ledger, or in the file `new_key`. `encrypt` puts it under a passphrase,
        and `token_key` names its place in a PKCS #11 token.
        """
        return self._folder().change_key(
            RotationRequest(by=by, reason=reason, new_key=new_key, encrypt=encrypt, token_key=token_key)
        )

    def recover_key(
        self,
        recovery_key: PathLike,
        *,
        by: str,
        reason: str,
        new_key: PathLike | None = None,
        encrypt: bool = False,
        token_key: str | None = None,
    ) -> KeyChanged:
        """On a folder: as `rotate_key`, once the signing key is lost. Every later report shows it."""
        request = KeyRecoveryRequest(
            recovery_key=recovery_key,
            by=by,
            reason=reason,
            new_key=new_key,
            encrypt=encrypt,
            token_key=token_key,
        )
        return self._folder().change_key(request)

    def replace_approver(
        self,
        recovery_key: PathLike,
        *,
        leaves: str,
        name: str,
        public_key: str,
        by: str,
        reason: str,
        end_checks: Collection[int] = (),
    ) -> Revision:
        """On a folder: put `name` in the place of the approver who `leaves`. Every later report shows it."""
        request = ReplaceApproverRequest(
            recovery_key=recovery_key,
            leaves=leaves,
            name=name,
            public_key=public_key,
            by=by,
            reason=reason,
            end_checks=end_checks,
        )
        return self._send(request)

    def add_recovery_key(
        self, key: PathLike, *, by: str, reason: str, end_checks: Collection[int] = ()
    ) -> Revision:
        """On a folder: name a recovery key in the plan. If that has approvers, they must `approve_plan`.

        `key` is the file to write a new key to, or a public key in hex.
        """
        return self._send(AddRecoveryKeyRequest(key=key, by=by, reason=reason, end_checks=end_checks))


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
