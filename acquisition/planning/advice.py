"""What `csirig plan` says of a campaign's steps, and of flying it."""

from dataclasses import dataclass

from ...labelling.audit.outcome import why_not_auditable
from ...labelling.dsp.local_fit import wavelength_mm
from ..rig_file import RigFile
from ..stage import ANGLE, Stage, Z, stages
from .campaign_file import CampaignFile
from .estimate import arc_step_mm, other_mode_s, row_step_mm
from .fly_speed import refuse_unless_able, why_it_cannot_fly
from .plan import Plan
from .station_speed import StationSpeed

COARSEST_STEP = 0.5  # wavelengths; from here on, waves from two directions give the same samples


@dataclass(frozen=True)
class Flying:
    text: str
    stepping_s: float | None
    flying_s: float | None = None  # None if it cannot be flown


def on_flying(campaign: CampaignFile, rig: RigFile, plan: Plan, speed: StationSpeed, own_s: float) -> Flying:
    """`own_s` is the time in the campaign's own mode. Refuses a flown one, if a run would."""
    if plan.flown:
        refuse_unless_able(campaign, rig, speed.timing)
    elif not campaign.grid.points and (hindrance := why_it_cannot_fly(campaign, rig, speed.timing)):
        return Flying(f"is not possible: {hindrance[0]}", own_s)
    if (other_s := other_mode_s(campaign, rig, speed.exchange_s, speed.capture_s)) is None:
        return Flying("is not for a list of points, which is always stepped", own_s)
    step_s, fly_s = (other_s, own_s) if plan.flown else (own_s, other_s)
    saving = f"{(step_s - fly_s) / 3600:.2f} hours of stepping's {step_s / 3600:.2f}"
    text = f"saves {saving}" if plan.flown else f'would save {saving}, with motion.mode = "fly"'
    if not speed.timing:
        text = f"only if the station states its timing, which is not known; it then {text}"
    return Flying(text if fly_s < step_s else "saves no time here", step_s, fly_s)


def on_steps(campaign: CampaignFile, rig: RigFile, plan: Plan) -> str:
    wave_mm = wavelength_mm(rig.station.carrier_hz)
    text = f"the wavelength is {wave_mm:.3g} mm"
    steps_mm = {} if campaign.grid.points else _steps_mm(campaign, rig, plan)
    if steps_mm:
        shares = (f"{step_mm / wave_mm:.2g} {where}" for where, step_mm in steps_mm.items())
        text += f", and a step is this share of it: {', '.join(shares)}"
    if coarse := [where for where, step_mm in steps_mm.items() if step_mm >= COARSEST_STEP * wave_mm]:
        text += (
            f". That is TOO COARSE {' and '.join(coarse)} to tell the channel between the points; for that, "
            f"step less than {COARSEST_STEP * wave_mm:.3g} mm"
        )
    return text


def on_audit(campaign: CampaignFile, rig: RigFile, plan: Plan) -> str:
    text = "will compare each sample with its neighbours" + " in its row" * bool(plan.growth)
    if campaign.grid.points:
        return f"{text}, where the list has some close enough"
    step_mm = max(row_step_mm(campaign, stage) for stage in stages(rig))
    if not step_mm:
        return "cannot compare samples, as the antenna turns without moving"
    return why_not_auditable(round(step_mm, 2), rig.station.carrier_hz) or text


def _steps_mm(campaign: CampaignFile, rig: RigFile, plan: Plan) -> dict[str, float]:
    """The longest along each axis that some table steps along. Listed planes are not steps."""

    def step_mm(stage: Stage, axis: int) -> float:
        return arc_step_mm(campaign, stage) if axis == ANGLE else campaign.grid.steps_mm[axis]

    moves = (plan.targets_mm != plan.targets_mm[0]).any(0)
    found: dict[str, float] = {}
    for axis, where in enumerate(("in x", "in y", "in z", "round the arc")):
        own = [step_mm(s, axis) for t, s in enumerate(stages(rig)) if axis in s.axes and moves[t, axis]]
        if any(own) and not (axis == Z and campaign.grid.z_mm):
            found[where] = max(own)
    return found
