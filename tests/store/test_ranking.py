import pytest

from headrace.store.ranking import Ranking

QUESTIONS = {
    "She is allergic to peanuts.": "Any ALLERGIES?",
    "The dog is called Rex.": "dogs",
    "Son café préféré est à Genève.": "geneve",
    "Er wohnt in der Hauptstraße.": "HAUPTSTRASSE",
    "Она живёт в Москве.": "Москва",
    "用户对花生过敏": "我能吃花生吗？",  # noqa: RUF001
    "他养了一只猫": "猫叫什么",
    "コーヒーはブラックが好きです": "ｺｰﾋｰを頼んで",
    "서울에 살고 있습니다": "서울 날씨",
    "ผู้ใช้ชอบกาแฟดำ": "สั่งกาแฟให้หน่อย",
    "उसे किताबें पसंद हैं": "किताबें",
    "يُحِبُّ القَهْوَة": "القهوة",
    "他的手机是iPhone15": "iphone15",
}


def ranking_of(texts):
    ranking = Ranking()
    for number, text in enumerate(texts):
        ranking.add(number, text)
    return ranking


@pytest.mark.parametrize("text", QUESTIONS)
def test_a_question_finds_its_text_in_any_script(text):
    scores = ranking_of(QUESTIONS).scores(QUESTIONS[text])
    assert list(QUESTIONS)[max(scores, key=scores.get)] == text


def test_a_rare_word_counts_for_more_than_common_ones():
    scores = ranking_of(["the user likes tea", "the user likes jazz", "the user likes maps", "a tandem"]).scores(
        "the user tandem"
    )
    assert max(scores, key=scores.get) == 3


def test_a_removed_text_leaves_no_trace():
    ranking = ranking_of(["green tea", "!!!", "black tea"])
    ranking.remove(2, "black tea")
    assert ranking.scores("black tea") == ranking_of(["green tea", "!!!"]).scores("black tea")
    assert ranking_of(["!!!"]).scores("tea") == Ranking().scores("tea") == {}
