"""Batches from the host to the device."""

from collections.abc import Iterable, Iterator

import torch

from timetrial.measure.order import Batch


def copied(batch: Batch, device: torch.device) -> Batch:
    return batch.changed(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))


def overlapped(batches: Iterable[Batch], stream: torch.cuda.Stream) -> Iterator[Batch]:
    """The next batch travels on a stream of its own while the GPU trains on this one."""
    sent = None
    for batch in batches:
        with torch.cuda.stream(stream):
            arriving = copied(batch, stream.device), stream.record_event()
        if sent:
            yield _received(*sent)
        sent = arriving
    if sent:
        yield _received(*sent)


def _received(batch: Batch, arrived: torch.cuda.Event) -> Batch:
    training = torch.cuda.current_stream()
    training.wait_event(arrived)
    for tensor in batch.tensors():
        tensor.record_stream(training)  # or the next copy could reuse its memory too early
    return batch
