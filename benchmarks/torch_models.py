"""The built-in networks in PyTorch. Lazy layers take their input sizes from the first batch."""

from collections.abc import Callable, Sequence

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional


def build_model(config: ConfigDict) -> nn.Module:
    """Returns the network that `config` names, for channels-first inputs."""
    model = config.model
    builders: dict[tuple[str, str], Callable[[], nn.Module]] = {
        ("segmentation", "separable"): lambda: _SeparableFCN(model.encoder, model.middle, model.decoder),
        ("segmentation", "pixel_shuffle"): lambda: _build_unet_level(3, model.widths, is_top_level=True),
        ("segmentation", "my_models:UNet"): lambda: _UNet(model.width),
        ("steering", "pilotnet"): lambda: _build_pilotnet(model.dropout),
        ("steering", "pooled"): lambda: _build_pooled_net(model.dropout),
        ("steering", "pixel_shuffle"): lambda: nn.Sequential(
            _build_backbone(model.widths, [1] * (len(model.widths) - 1)),
            nn.Flatten(),
            *_make_dense_layers(128),
            nn.LazyLinear(5),
        ),
        ("signs", "lenet"): lambda: _build_lenet(len(config.classes), model.dropout),
        ("signs", "pixel_shuffle"): lambda: _LocalizingClassifier(
            model.focus, model.widths, model.blocks, len(config.classes)
        ),
    }
    return builders[config.task, model.architecture]()


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _RowsAsChannels(nn.Sequential):
    """Applies its layers with the image rows as the channel axis."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class _UNet(nn.Module):
    """The network of examples/custom_model, with `width` channels at full resolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([self._make_block(width), self._make_block(2 * width)])
        self.bottleneck = nn.Sequential(self._make_block(4 * width), nn.Dropout(0.1))
        self.decoder = nn.ModuleList([self._make_block(2 * width), self._make_block(width)])
        self.head = nn.Conv2d(width, 3, 1)

    @staticmethod
    def _make_block(width: int) -> nn.Module:
        layers: list[nn.Module] = []
        for _ in range(2):
            layers += [nn.LazyConv2d(width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.encoder:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottleneck(x)
        for block, skip in zip(self.decoder, reversed(skips), strict=True):
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skip], dim=1))
        return self.head(x)


class _SeparableFCN(nn.Module):
    def __init__(self, encoder: Sequence[int], middle: int, decoder: Sequence[int]) -> None:
        super().__init__()

        def make_block(inputs: int, outputs: int, stride: int) -> nn.Module:
            depthwise = nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False)
            return nn.Sequential(depthwise, nn.Conv2d(inputs, outputs, 1), nn.ReLU(), nn.BatchNorm2d(outputs))

        skip_widths = [3, *encoder[:-1]]
        self.encoder = nn.ModuleList(make_block(*widths, 2) for widths in zip(skip_widths, encoder, strict=True))
        self.middle = nn.Sequential(nn.Conv2d(encoder[-1], middle, 1), nn.ReLU(), nn.BatchNorm2d(middle))
        widths = zip([middle, *decoder[:-1]], skip_widths[::-1], decoder, strict=True)
        self.decoder = nn.ModuleList(make_block(inputs + skip, outputs, 1) for inputs, skip, outputs in widths)
        self.head = nn.Conv2d(decoder[-1], 3, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.encoder:
            skips.append(x)
            x = block(x)
        x = self.middle(x)
        for block in self.decoder:
            x = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = block(torch.cat([x, skips.pop()], 1))
        return self.head(x)


class _LocalizingClassifier(nn.Module):
    """Localizes the sign, then classifies the crop. Returns the logits concatenated with the box."""

    def __init__(self, size: int, widths: Sequence[int], blocks: Sequence[int], classes: int) -> None:
        super().__init__()
        self.localizer = nn.Sequential(
            nn.AvgPool2d(2), _build_backbone((16, 32, 48), (1, 1)), nn.Flatten(), nn.LazyLinear(4)
        )
        self.classifier = nn.Sequential(
            _build_backbone(widths, blocks), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LazyLinear(classes)
        )
        self.grid = nn.Buffer(functional.affine_grid(torch.eye(2, 3)[None], [1, 1, size, size], align_corners=False))
        log_window = -self.grid.square().sum(-1) / 0.245
        self.gaussian_window = nn.Buffer(log_window.flatten().softmax(0).view(size, size) / 3)

    def forward(self, x: Tensor) -> Tensor:
        boxes = 0.05 * self.localizer(x)
        centre, log_half_size = boxes.detach()[:, None, None].chunk(2, -1)
        x = functional.grid_sample(
            x, centre + log_half_size.exp() * self.grid, padding_mode="border", align_corners=False
        )
        x = x - (x * self.gaussian_window).sum((1, 2, 3), keepdim=True)
        variance = (x.square() * self.gaussian_window).sum((1, 2, 3), keepdim=True)
        x = x * (variance + 1e-3).rsqrt()
        x = x * (1 + x.square() / 9).rsqrt()  # soft clipping
        return torch.cat([self.classifier(x), boxes], 1)


def _make_conv_block(width: int, size: int = 3) -> list[nn.Module]:
    return [nn.LazyConv2d(width, size, padding=size // 2, bias=False), nn.BatchNorm2d(width), nn.ReLU()]


def _make_dense_layers(*widths: int, dropout: float = 0.0) -> list[nn.Module]:
    return [layer for width in widths for layer in (nn.LazyLinear(width), nn.ReLU(), nn.Dropout(dropout))]


def _build_unet_level(outputs: int, widths: Sequence[int], *, is_top_level: bool = False) -> nn.Sequential:
    width, *inner_widths = widths
    return nn.Sequential(
        nn.PixelUnshuffle(2),
        *_make_conv_block(width, 3 if is_top_level else 1),
        _Residual(*_make_conv_block(width)),
        *([_Residual(_build_unet_level(width, inner_widths))] if inner_widths else []),
        _Residual(*_make_conv_block(width)),
        nn.LazyConv2d(4 * outputs, 1),
        nn.PixelShuffle(2),
    )


def _build_backbone(widths: Sequence[int], blocks: Sequence[int]) -> nn.Module:
    layers = [nn.PixelUnshuffle(2), *_make_conv_block(widths[0])]
    for width, block_count in zip(widths[1:], blocks, strict=True):
        layers += [
            nn.PixelUnshuffle(2),
            *_make_conv_block(width, 1),
            *(_Residual(*_make_conv_block(width)) for _ in range(block_count)),
        ]
    return nn.Sequential(*layers)


def _build_pilotnet(dropout: float) -> nn.Module:
    conv_specs = ((24, 5, 2), (36, 5, 2), (48, 5, 2), (64, 3, 1), (64, 3, 1))
    convs = [layer for spec in conv_specs for layer in (nn.LazyConv2d(*spec), nn.ReLU())]
    dense = [
        nn.LazyLinear(1164),
        nn.Dropout(dropout),
        *_make_dense_layers(100, 50, dropout=dropout),
        *_make_dense_layers(10),
    ]
    return nn.Sequential(*convs, nn.Flatten(), *dense, nn.LazyLinear(1))


def _build_pooled_net(dropout: float) -> nn.Module:
    conv_specs = ((24, 3, 2), (48, 3, 1), (72, 3, 1))
    convs = [layer for spec in conv_specs for layer in (nn.LazyConv2d(*spec), nn.MaxPool2d(2), nn.ReLU())]
    dense = [nn.Dropout(dropout), nn.Flatten(), *_make_dense_layers(100, 50, 10), nn.LazyLinear(1)]
    return nn.Sequential(_RowsAsChannels(nn.LazyBatchNorm2d()), nn.AvgPool2d((1, 4)), *convs, *dense)


def _build_lenet(classes: int, dropout: float) -> nn.Module:
    convs = [layer for width in (6, 16) for layer in (nn.LazyConv2d(width, 5), nn.MaxPool2d(2), nn.ReLU())]
    return nn.Sequential(*convs, nn.Flatten(), *_make_dense_layers(120, 84, dropout=dropout), nn.LazyLinear(classes))
