"""The router: a process that gives each call to a free host of its pool. It holds nothing that cannot be lost."""

import selectors
import socket
from collections import defaultdict
from typing import Final

import msgspec

from logos.isolation.link import Peer
from logos.tools.frames import CallAborted, pack

BACKLOG_BYTES: Final = 8 * 2**20  # Past this, stream frames for the worker lose their text.


class Header(msgspec.Struct, gc=False):
    op: str
    id: str = ""
    pool: str = ""
    shared: bool = False
    pid: int = 0


class Member(Peer):
    hello = Header("hello")
    calls: set[str]


class Router:
    def __init__(self, listener: socket.socket, lifeline: socket.socket) -> None:
        self._listener, self._lifeline = listener, lifeline
        self._selector = selectors.DefaultSelector()
        self._decode = msgspec.json.Decoder(Header).decode
        self._worker: Member | None = None
        self._free: dict[str, list[Member]] = defaultdict(list)
        self._queued: dict[str, dict[str, bytes]] = defaultdict(dict)
        self._serving: dict[str, Member] = {}
        self._written: set[Member] = set()
        self._early = bytearray()  # What hosts have published before the worker has said hello.

    def run(self) -> None:
        """Route until the supervisor goes."""
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(self._lifeline, selectors.EVENT_READ)
        while True:
            for key, events in self._selector.select():
                if member := key.data:
                    if events & selectors.EVENT_WRITE:
                        self._written.add(member)
                    if events & selectors.EVENT_READ:
                        self._read(member)
                elif key.fileobj is self._listener:
                    Member(self._listener.accept()[0], self._selector).calls = set()
                else:
                    return
            while self._written:
                self._written.pop().flush()

    def _read(self, member: Member) -> None:
        lines = member.receive()
        if lines is None:
            return self._leave(member)
        for line in lines:
            self._route(member, self._decode(line), line + b"\n")
        return None

    def _route(self, member: Member, header: Header, line: bytes) -> None:
        op, id = header.op, header.id
        if op == "call":
            self._queued[header.pool][id] = line
            self._assign(header.pool)
        elif op == "hello":
            member.hello = header
            if header.pool:
                self._free[header.pool].append(member)
                self._assign(header.pool)
            else:
                self._worker = member
                self._send(member, bytes(self._early))
                self._early.clear()
        elif op == "answer":
            self._send(self._serving.get(id), line)
        elif op == "cancel":
            self._send(self._serving.get(id), line)
            for queue in self._queued.values():
                queue.pop(id, None)
        elif op == "publish" and self._worker is None:
            self._early += line
        else:
            if op == "delta" and self._worker and len(self._worker.out) > BACKLOG_BYTES:
                line = pack({"op": "delta", "id": id})
            self._send(self._worker, line)
            if op in ("result", "lost") and id in member.calls:
                member.calls.remove(id)
                self._serving.pop(id, None)
                if not member.hello.shared:
                    self._free[member.hello.pool].append(member)
                    self._assign(member.hello.pool)

    def _assign(self, pool: str) -> None:
        queue, free = self._queued[pool], self._free[pool]
        while queue and free:
            # The host that worked last goes first, so that the others fall idle and leave.
            host = free[-1] if free[-1].hello.shared else free.pop()
            id = next(iter(queue))
            self._serving[id] = host
            host.calls.add(id)
            self._send(host, queue.pop(id))

    def _send(self, member: Member | None, line: bytes) -> None:
        if member:
            member.out += line
            self._written.add(member)

    def _leave(self, member: Member) -> None:
        member.close()
        self._written.discard(member)
        pool = member.hello.pool
        if member is self._worker:
            self._worker = None
            self._queued.clear()
        elif member in self._free[pool]:
            self._free[pool].remove(member)
        if not self._free[pool] and not self._queued[pool]:
            del self._free[pool], self._queued[pool]
        for id in member.calls:
            self._serving.pop(id, None)
            self._send(self._worker, pack(CallAborted(id, member.hello.pid)))
