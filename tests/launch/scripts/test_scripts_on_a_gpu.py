"""Users' scripts on a real GPU, with the ways of training that only a GPU has."""

import pytest

from scripts import timed, torch_script

pytestmark = pytest.mark.gpu

GPU = {"device": "cuda"}
LOADER = """
net.cuda()
loader = DataLoader(TensorDataset(torch.ones(9999, 4)), 8, pin_memory=True, num_workers=2)
"""
SCRIPTS = {
    "scaler": """
optimizer, scaler = sgd(fused=True), torch.GradScaler()
for (x,) in loader:
    with torch.autocast("cuda"):
        loss = net(x.cuda(non_blocking=True)).float().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer); scaler.update(); optimizer.zero_grad()
""",
    "compiled-graphs": """
optimizer, model = sgd(), torch.compile(net, mode="reduce-overhead")
for (x,) in loader:
    backward(x.cuda(), model); optimizer.step(); optimizer.zero_grad()
""",
    "own-graph": """
optimizer, static = torch.optim.Adam(net.parameters(), capturable=True), torch.ones(8, 4).cuda()
with torch.cuda.stream(torch.cuda.Stream()):
    backward(static); optimizer.step(); optimizer.zero_grad()
torch.cuda.synchronize()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    backward(static); optimizer.step()
for (x,) in loader:
    static.copy_(x); graph.replay()
""",
    "nccl": """
store = torch.distributed.HashStore()
torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
optimizer, model = sgd(), torch.nn.parallel.DistributedDataParallel(net)
for (x,) in loader:
    backward(x.cuda(), model); optimizer.step()
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_gpu_script_is_counted(name):
    torch_script(LOADER + SCRIPTS[name])
    record = timed(target=GPU, steps=50, warmup_steps=10)
    assert (record.effective.steps, record.samples, record.script.uncertainty) == (50, 400, None)
    assert (record.effective.device, len(record.hardware.gpus)) == ("cuda", 1)


def test_a_gpu_script_is_profiled():
    torch_script(LOADER + SCRIPTS["scaler"])
    profile = timed(target=GPU, steps=50, spec={"purpose": {"explain": True}}).profile
    assert 0 < profile.device_seconds < profile.seconds
