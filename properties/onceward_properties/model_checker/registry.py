"""Every model that `onceward explore` can check, by its name."""

from typing import Any

from onceward_properties.refinement.continuation import ContinuationRefinement
from onceward_properties.refinement.document import DocumentRefinement
from onceward_properties.refinement.gateway_controls import GatewayControlsRefinement
from onceward_properties.refinement.gateway_marks import GatewayMarksRefinement
from onceward_properties.refinement.recurring import (
    OneControlRefinement,
    RacingControlsRefinement,
    ThreeControlsRefinement,
)
from onceward_spec.models.civil_time import CivilTimeModel
from onceward_spec.models.continuation import ContinuationModel
from onceward_spec.models.controls import ControlsModel
from onceward_spec.models.document import DocumentModel
from onceward_spec.models.family import FamilyModel
from onceward_spec.models.human_mark import HumanMarkModel
from onceward_spec.models.passages import PassagesModel
from onceward_spec.models.tla import Model
from onceward_spec.models.two_phase_commit import TwoPhaseCommitModel

ABSTRACT_MODELS: dict[str, type[Model[Any]]] = {
    model.name: model
    for model in (
        PassagesModel,
        DocumentModel,
        CivilTimeModel,
        FamilyModel,
        ControlsModel,
        HumanMarkModel,
        ContinuationModel,
        TwoPhaseCommitModel,
    )
}
REFINEMENT_MODELS: dict[str, type[Model[Any]]] = {
    model.name: model
    for model in (
        OneControlRefinement,
        RacingControlsRefinement,
        ThreeControlsRefinement,
        DocumentRefinement,
        GatewayControlsRefinement,
        GatewayMarksRefinement,
        ContinuationRefinement,
    )
}
MODELS = ABSTRACT_MODELS | REFINEMENT_MODELS
