"""What a pass costs, from compiling its programs on shapes alone."""

from typing import Any, NamedTuple

import jax

from plpo_jax.models.weights import Params
from plpo_jax.rollout.paged import arrays
from plpo_jax.rollout.paged.branches import Forest, Group
from plpo_jax.rollout.paged.drafts import Drafter
from plpo_jax.rollout.paged.planning import Choice, Feed
from plpo_jax.rollout.paged.programs import Plan, Programs
from plpo_jax.rollout.paged.sizes import Sizes
from plpo_jax.rollout.paged.tiles import Pool, Reading


class Lowered(NamedTuple):
    """The two programs that do a pass's work, and the shape of a layer's pool."""

    layers: Any
    draw: Any
    pool: Pool


def lower(programs: Programs, params: Params, sizes: Sizes, plan: Plan, pages: int) -> Lowered:
    """For a pool of this many pages. `params` may be shapes, with their layouts."""

    def placed(tree: Any, layout: Any = programs.rows) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=layout), tree)

    outer = {name: x for name, x in params.items() if name != "layers"}
    pool = placed(programs.blank.lower(pages, sizes.page).out_info, programs.pages)
    entered = programs.enter.lower(outer["embedding"], plan.tokens, plan.positions, plan.places[0], None)
    x, rotation, (positions, places) = placed(entered.out_info)
    inputs = (
        params["layers"][: sizes.layers],
        [pool] * sizes.layers,
        x,
        rotation,
        Reading(positions, places, placed(plan.tiles)),
    )
    wanted = placed(programs.select.lower(x, placed(plan.wanted)).out_info)
    return Lowered(
        programs.layers.lower(*inputs), programs.draw.lower(outer, wanted, placed(plan.draws), 0), pool
    )


def largest(programs: Programs, params: Params, sizes: Sizes) -> tuple[list[Pool], int]:
    """The pools at their largest, and the temporary bytes of the largest pass, with a row for every sample."""
    forest, size = Forest(sizes, (), keep=False), sizes.tokens[-1]
    forest.admit(Group(0, (0,), 0, [1], Drafter((), ())))
    choice = Choice(size, [[Feed(branch, 1) for branch in forest.branches]] * programs.devices)
    plan = arrays.plan(choice, sizes, sizes.pools[-1])
    rows = next((n for n in sizes.tokens if n >= sizes.samples), size)
    layers, draw, pool = lower(
        programs, params, sizes, plan._replace(wanted=plan.tokens[:, :rows]), sizes.pools[-1]
    )
    working = max(program.compile().memory_analysis().temp_size_in_bytes for program in (layers, draw))
    return [pool] * len(params["layers"]), working
