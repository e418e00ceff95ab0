"""Which way a 3x3 convolution is computed in training. PyTorch's is not the fastest on a CPU."""

from torch import Tensor, nn

from cityguard_ray.model.cpu import unfolded, winograd


class TrainingConv2d(nn.Conv2d):
    """An ordinary convolution wherever no other way is faster, and outside training."""

    def forward(self, maps: Tensor) -> Tensor:
        stride = self.stride[0]
        if self.training and maps.is_cpu:
            if stride == 1 and winograd.is_faster(maps):
                return winograd.Convolution.apply(maps, self.weight)
            if unfolded.is_faster(maps, self.out_channels, stride):
                return unfolded.Convolution.apply(maps, self.weight, stride)
        return super().forward(maps)


def use_fast_convolutions(network: nn.Module) -> None:
    """In place. No parameter or name changes."""
    for module in network.modules():
        if type(module) is nn.Conv2d and module.bias is None and module.groups == 1:
            shape = module.kernel_size, module.padding, module.dilation, module.padding_mode
            if shape == ((3, 3), (1, 1), (1, 1), "zeros") and len(set(module.stride)) == 1:
                module.__class__ = TrainingConv2d
