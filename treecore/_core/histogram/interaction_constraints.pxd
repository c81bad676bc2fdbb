# Interaction constraints: the features on which a node may split, given the split features of its ancestors.

from libc.stdint cimport uint8_t
from libc.string cimport memset
from libcpp.algorithm cimport binary_search
from libcpp.vector cimport vector

from treecore._core.histogram.grower_node cimport GrowerNode
from treecore._core.histogram.histogram_builder cimport NO_NODE


cdef cppclass InteractionConstraints:
    vector[vector[int]] groups  # sorted feature groups. If any exist, all features on a path must be in one group.
    size_t max_features_per_path  # the maximum number of distinct features on a path
    vector[int] path  # a workspace for the distinct features above a node


cdef inline int mark_allowed_features(
    InteractionConstraints* constraints, const GrowerNode* nodes, int node, int feature_count, uint8_t* is_allowed
) except -1 nogil:
    """Write to `is_allowed`, of shape (feature_count,), whether `node` may split on each feature."""
    memset(is_allowed, False, feature_count)
    constraints.path.clear()
    # After this loop, is_allowed marks exactly the features in constraints.path, which may always be used again.
    while nodes[node].parent != NO_NODE:
        node = nodes[node].parent
        feature = nodes[node].split.feature
        if not is_allowed[feature]:
            constraints.path.push_back(feature)
            is_allowed[feature] = True
    if constraints.path.size() >= constraints.max_features_per_path:
        return 0
    if constraints.groups.empty():
        memset(is_allowed, True, feature_count)
    for i in range(constraints.groups.size()):
        for feature in constraints.path:
            if not binary_search(constraints.groups[i].begin(), constraints.groups[i].end(), feature):
                break
        else:
            for feature in constraints.groups[i]:
                is_allowed[feature] = True
    return 0
