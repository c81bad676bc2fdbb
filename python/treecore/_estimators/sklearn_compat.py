"""Support for scikit-learn's metadata routing.

Routing determines which arguments other than X and y, such as sample_weight, a meta-estimator passes to each method.
"""

import copy
import inspect
import sys
from collections.abc import Iterable, Mapping
from typing import Any

PREDICTION_METHODS = ("predict", "predict_proba", "decision_function")
REQUEST_ATTRIBUTE = "_metadata_request"  # scikit-learn's clone copies the attribute of this name


def get_request(estimator: Any, auto_weighted_methods: Iterable[str] = ()) -> Any:
    """Return a copy of the MetadataRequest for the named arguments of `estimator`, without its sub-estimators'.

    `auto_weighted_methods` request sample_weight by default if scikit-learn does so for its own estimators.
    """
    from sklearn import get_config
    from sklearn.utils.metadata_routing import MetadataRequest

    request = copy.deepcopy(vars(estimator).get(REQUEST_ATTRIBUTE))
    if request is None:
        request = MetadataRequest(owner=type(estimator).__name__)
        for method in ("fit", "score", *PREDICTION_METHODS):
            for name in _list_metadata_names(estimator, method):
                getattr(request, method).add_request(param=name, alias=estimator._get_default_requests().get(name))
    if get_config().get("enable_metadata_auto_requests"):
        for method_request in (getattr(request, method) for method in auto_weighted_methods):
            if _is_weight_request_unset(method_request):
                method_request.add_request(param="sample_weight", alias=True)
    return request


def set_requests(estimator: Any, methods: Iterable[str], aliases: Mapping[str, Any]) -> None:
    """Store the request of each argument in `aliases`, for those of `methods` that `estimator` has."""
    request = get_request(estimator)
    for method in (method for method in methods if hasattr(estimator, method)):
        valid_names = _list_metadata_names(estimator, method)
        if unknown := aliases.keys() - valid_names:
            raise TypeError(f"{method} has no argument {min(unknown)!r}. Use one of {valid_names}.")
        for name, alias in aliases.items():
            getattr(request, method).add_request(param=name, alias=alias)
    vars(estimator)[REQUEST_ATTRIBUTE] = request


def _list_metadata_names(estimator: Any, method: str) -> list[str]:
    """Return the named parameters of a method other than X and y. A method that does not exist has none."""
    if not hasattr(estimator, method):
        return []
    parameters = inspect.signature(getattr(estimator, method)).parameters.values()
    return [p.name for p in parameters if p.name not in ("X", "y") and p.kind is not p.VAR_KEYWORD]


def _is_weight_request_unset(method_request: Any) -> bool:
    return method_request.requests.get("sample_weight", False) is None


def is_routing_enabled() -> bool:
    """Return scikit-learn's enable_metadata_routing setting, without importing scikit-learn."""
    return "sklearn" in sys.modules and bool(sys.modules["sklearn"].get_config()["enable_metadata_routing"])


def has_sample_weight_opt_out(estimator: Any) -> bool:
    """Return whether routing is enabled and the estimator's fit request for sample_weight is False or an alias."""
    if not is_routing_enabled():
        return False
    from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

    request = get_routing_for_object(estimator)
    return isinstance(request, MetadataRequest) and request.fit.requests.get("sample_weight") not in (None, True)


def build_router(owner: Any, estimators: Mapping[str, Any], callees: Mapping[str, Mapping[str, str]]) -> Any:
    """Return the MetadataRouter of an ensemble.

    `callees[name]` maps each method of `owner` to the method that it calls on `estimators[name]`. If `owner` itself
    requests sample_weight for fit, so does each sub-estimator whose own request is unset.
    """
    from sklearn.utils import metadata_routing

    self_request = get_request(owner, auto_weighted_methods=["score"])
    requests_weights = self_request.fit.requests.get("sample_weight")
    if _is_weight_request_unset(self_request.fit):  # an outer router would reject weights that only children request
        self_request.fit.add_request(param="sample_weight", alias=metadata_routing.UNUSED)
    router = metadata_routing.MetadataRouter(owner=type(owner).__name__).add_self_request(self_request)
    for name, estimator in estimators.items():
        request = metadata_routing.get_routing_for_object(estimator)
        is_consumer = isinstance(request, metadata_routing.MetadataRequest)
        if requests_weights and is_consumer and _is_weight_request_unset(request.fit):
            request.fit.add_request(param="sample_weight", alias=True)
        mapping = metadata_routing.MethodMapping()
        for caller, callee in callees[name].items():
            mapping.add(caller=caller, callee=callee)
        router.add(method_mapping=mapping, **{name: request})
    return router


def route_metadata(owner: Any, method: str, metadata: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the keyword arguments that each sub-estimator of `owner` requests from `metadata`, by its name."""
    metadata = {name: value for name, value in metadata.items() if value is not None}
    if not metadata:
        return {}
    if not is_routing_enabled():
        raise TypeError(
            f"{type(owner).__name__}.{method} got the argument {min(metadata)!r}. To pass it to the sub-estimators "
            "that request it, call sklearn.set_config(enable_metadata_routing=True)."
        )
    from sklearn.utils.metadata_routing import process_routing

    routed = process_routing(owner, method, **metadata)
    return {name: dict(arguments) for name, by_callee in routed.items() for arguments in by_callee.values()}
