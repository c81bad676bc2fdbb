from treecore._core.data.feature_matrix import FeatureMatrix

class RankMatrix:
    def __init__(self, source: FeatureMatrix, thread_count: int) -> None: ...
