"""A recipe is its settings and an ordered list of steps. It does no I/O."""

from gpubox.recipes.ninfer import Ninfer
from gpubox.recipes.paddleocr_vl import PaddleOcrVl
from gpubox.steps.recipe import Recipe

RECIPES: dict[str, type[Recipe]] = {"ninfer": Ninfer, "paddleocr-vl": PaddleOcrVl}
