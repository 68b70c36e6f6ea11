"""A training run whose learning rate grows until it diverges. gpulog says where and when that began.

gpulog run --log-file diverge.jsonl -- python diverge.py
"""

import torch

import gpulog
import gpulog.torch

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs = torch.randn(512, 64, device=device)
targets = inputs.sum(dim=1, keepdim=True).sin()

gpulog.torch.watch(model)
gpulog.info("training on {device}", device=device)
for step in range(100):
    gpulog.step()
    optimizer.param_groups[0]["lr"] = lr = 0.01 * 1.1**step
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    gpulog.log(loss=loss, lr=lr)  # No .item(), so the GPU never waits for Python.
