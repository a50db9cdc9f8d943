"""The live requests."""

from collections.abc import Hashable, Iterable, Iterator

from voxcpm2_talker.state.request_state import RequestState


class Registry:
    """Holds each request's state, from its first step until it is in `finished_req_ids`.

    Being absent from a batch means nothing: the request may be preempted, or waiting to run.
    """

    def __init__(self) -> None:
        self._states: dict[str, RequestState] = {}

    def add(self, state: RequestState) -> None:
        if state.req_id in self._states:
            raise ValueError(f"request id {state.req_id!r} is still in use")
        self._states[state.req_id] = state

    def release(self, finished_req_ids: Iterable[str]) -> None:
        """Drops these states, and ignores the ids of requests aborted before their first step."""
        for req_id in finished_req_ids:
            self._states.pop(req_id, None)

    def get(self, req_id: str) -> RequestState | None:
        return self._states.get(req_id)

    def among(self, req_ids: Iterable[str]) -> list[RequestState]:
        """Returns the states of those ids that have one, in the given order."""
        return [self._states[req_id] for req_id in req_ids if req_id in self._states]

    def identities(self) -> list[Hashable]:
        return [state.identity for state in self._states.values()]

    def __getitem__(self, req_id: str) -> RequestState:
        return self._states[req_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._states)

    def __len__(self) -> int:
        return len(self._states)
