"""Copy batches from the host to the device."""

from collections.abc import Iterable, Iterator
from typing import Any

from timetrial.measure.device import Device
from timetrial.measure.input.order import Batch


def copied(batch: Batch, device: Device) -> Batch:
    return batch.changed(lambda tensor: tensor.to(device.handle, non_blocking=device.has_streams))


def overlapped(batches: Iterable[Batch], device: Device, stream: Any) -> Iterator[Batch]:
    """Copy the next batch on a stream of its own while the device trains on this one."""

    def received(batch: Batch, arrived: Any) -> Batch:
        training = device.module.current_stream()
        training.wait_event(arrived)
        for tensor in batch.tensors():
            tensor.record_stream(training)  # or the next copy could reuse its memory too early
        return batch

    sent = None
    for batch in batches:
        with device.module.stream(stream):
            arriving = copied(batch, device), stream.record_event()
        if sent:
            yield received(*sent)
        sent = arriving
    if sent:
        yield received(*sent)
