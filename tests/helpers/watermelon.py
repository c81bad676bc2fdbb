"""This is watermelon dataset 2.0, from table 4.1 of Zhou Zhihua's Machine Learning (2016)."""

import pandas as pd

# Each column has its category names, and one digit for each row, which is the row's category code.
_COLUMNS = {
    "色泽": ("青绿 乌黑 浅白", "01102011102202120"),  # color
    "根蒂": ("蜷缩 稍蜷 硬挺", "00000111122011100"),  # stem
    "敲声": ("浊响 沉闷 清脆", "01010000122001001"),  # sound
    "纹理": ("清晰 稍糊 模糊", "00000010102211021"),  # texture
    "脐部": ("凹陷 稍凹 平坦", "00000111122200121"),  # navel
    "触感": ("硬滑 软粘", "00000110010100100"),  # surface
    "好瓜": ("是 否", "00000000111111111"),  # The target is whether the melon is good: yes or no.
}
_ROW_IDS = range(1, 18)


def load_dataset(row_ids=_ROW_IDS):
    """Return X and y for `row_ids`, which are the book's row numbers, from 1 to 17."""
    columns = {
        name: pd.Categorical.from_codes([int(code) for code in codes], categories.split())
        for name, (categories, codes) in _COLUMNS.items()
    }
    X = pd.DataFrame(columns, index=_ROW_IDS).loc[list(row_ids)]
    y = X.pop("好瓜")
    return X, y
