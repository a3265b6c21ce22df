"""LibreTranslate's API, over a real socket."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from libretranslatepy import LibreTranslateAPI
from serving import Shouting, serving

from crossdec import CrossDecError
from crossdec.server import app
from crossdec.server.service import Service, detect

EN_FR = {"source": "en", "target": "fr"}
ENGLISH, GERMAN = "The weather is very nice this morning.", "Das Wetter ist heute Morgen sehr schön."
FRENCH = "Le vaccin réduit le risque d'une maladie grave."


@pytest.fixture(scope="module")
def model():
    return Shouting([("eng_Latn", "fra_Latn"), ("deu_Latn", "fra_Latn"), ("eng_Latn", "zho_Hant")])


@pytest.fixture(scope="module")
def client(model):
    with serving(model) as client:
        yield client


def translate(client, q, **fields):
    return client.post("/translate", json={"q": q, **EN_FR, **fields})


def upload(client, name, content, **fields):
    return client.post("/translate_file", data=EN_FR | fields, files={"file": (name, content)})


def test_the_libretranslate_client_works_unchanged(client, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    api = LibreTranslateAPI(str(client.base_url))
    assert api.translate("où & when?\n", "en", "fr") == "OÙ & WHEN?\n"
    assert api.detect(GERMAN)[0]["language"] == "de"
    assert api.languages() == [
        {"code": "en", "name": "English", "targets": ["fr", "zh-Hant"]},
        {"code": "fr", "name": "French", "targets": []},
        {"code": "de", "name": "German", "targets": ["fr"]},
        {"code": "zh-Hant", "name": "Chinese (Traditional)", "targets": []},
    ]


@pytest.mark.parametrize("body", ["json", "data"])
def test_a_list_gives_a_list_in_every_field(client, body):
    fields = {"q": ["a b", "room 13"], "alternatives": 2, "alignment": True, **EN_FR}
    assert client.post("/translate", **{body: fields}).json() == {
        "translatedText": ["A B", "ROOM 13"],
        "alternatives": [["A B!", "A B!!"], ["ROOM 13!", "ROOM 13!!"]],
        "alignment": [[[0, 1, 0, 1], [2, 3, 2, 3]], [[0, 4, 0, 4], [5, 7, 5, 7]]],
        "warnings": [[], [{"kind": "number", "message": "Check room 13"}]],
    }


def test_nothing_translates_to_nothing(client):
    assert translate(client, "", api_key=None, format=None).json() == {"translatedText": "", "warnings": []}
    assert translate(client, []).json() == {"translatedText": [], "warnings": []}


def test_a_language_reaches_the_model_in_its_own_code(client, model):
    assert translate(client, "hello", source="English", target="zh-TW").status_code == 200
    assert model.batches[-1] == ("eng_Latn", "zho_Hant", ["hello"])


def test_a_page_gets_the_region_that_the_client_named(client):
    reply = translate(client, '<html lang="en">one', format="html", target="fr-CA").json()
    assert reply["translatedText"] == '<html lang="fr-CA">ONE'


def test_html_keeps_its_markup(client):
    reply = translate(client, '<p class="a">one <b>two</b></p><code>x</code>', format="html").json()
    assert reply["translatedText"] == '<p class="a">ONE <b>TWO</b></p><code>x</code>'


def test_each_text_has_its_own_detected_source(client, model):
    reply = translate(client, [ENGLISH, GERMAN, FRENCH], source="auto").json()
    assert [found["language"] for found in reply["detectedLanguage"][:2]] == ["en", "de"]
    assert all(90 < found["confidence"] <= 100 for found in reply["detectedLanguage"][:2])
    assert reply["translatedText"] == [ENGLISH.upper(), GERMAN.upper(), FRENCH.upper()]
    assert [[warning["kind"] for warning in own] for own in reply["warnings"]] == [[], [], ["language"]]
    assert any(source == "deu_Latn" and GERMAN in texts for source, _, texts in model.batches)


def test_a_language_that_the_identifier_lacks_is_detected_by_elimination():
    aymara = "Jichhürux wali sumawa, jiwasax qhatur sarañäni ukat ch'uqi alañäni."
    assert detect(aymara, ["es", "ay"])[0][0] == "ay"
    assert detect("Hoy hace muy buen tiempo, y vamos al mercado.", ["es", "ay"])[0][0] == "es"


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        ({"source": "en", "target": "fr"}, 400, "parameter q"),
        ({"q": "a", "source": "en"}, 400, "parameter target"),
        ({"q": [["a"]], **EN_FR}, 400, "parameter q"),
        ({"q": "\ud83d", **EN_FR}, 400, "parameter q"),
        ({"q": "a", "source": "\ud83d", "target": "fr"}, 400, "parameter source"),
        ({"q": "a", "source": "fr", "target": "en"}, 400, "en→fr, de→fr"),
        ({"q": "a", "source": "auto", "target": "en"}, 400, "en is not supported"),
        ({"q": "a", "format": "pdf", **EN_FR}, 400, "parameter format"),
        ({"q": "a", "alternatives": 10**9, **EN_FR}, 400, "parameter alternatives"),
        ({"q": "a", "format": "html", "alignment": True, **EN_FR}, 400, "format=text"),
        ("{", 400, "JSON"),
        ("[]", 400, "JSON"),
        pytest.param("[" * 100_000, 400, "JSON", id="nested"),
        ({"q": "a" * 100_001, **EN_FR}, 413, "100,000 characters"),
        ({"q": [""] * 10_001, **EN_FR}, 413, "10,000 texts"),
        pytest.param(" " * (2 * 2**20 + 1), 413, "2 MB", id="large"),
    ],
)
def test_a_mistake_gets_libretranslates_error(client, content, status, words):
    body = content if isinstance(content, str) else json.dumps(content)
    reply = client.post("/translate", content=body, headers={"Content-Type": "application/json"})
    assert (reply.status_code, list(reply.json())) == (status, ["error"])
    assert words in reply.json()["error"]


def test_a_body_without_a_stated_length_has_the_same_limit(client):
    chunks = (b" " * 2**20 for _ in range(3))
    reply = client.post("/translate", content=chunks, headers={"Content-Type": "application/json"})
    assert reply.status_code == 413


def test_a_bug_is_logged_without_the_users_text(client, caplog, capfd):
    secret = "crash " + "confidential"[::-1]
    with caplog.at_level(logging.DEBUG, "crossdec"):
        reply = client.post("/translate", params={"q": secret, **EN_FR})
    assert reply.status_code == 500
    assert "RuntimeError" in caplog.text
    assert secret[6:] not in caplog.text + reply.text + "".join(capfd.readouterr())


@pytest.mark.parametrize("name", ["app.JSON", "../../app.json", "C:\\texts\\app.json"])
def test_a_file_comes_back_with_its_warnings(client, name):
    reply = upload(client, name, '{\n"a": "yes",\n"b": "room 13"}').json()
    assert reply["warnings"] == [{"line": 3, "kind": "number", "message": "Check room 13"}]
    file = client.get(reply["translatedFileUrl"])
    assert file.text == '{\n"a": "YES",\n"b": "ROOM 13"}'
    assert file.headers["Content-Disposition"] == "attachment; filename*=UTF-8''app.fr.json"


def test_a_files_language_is_that_of_its_text_and_not_of_its_keys(client):
    content = json.dumps({ENGLISH * 3: GERMAN})
    assert upload(client, "a.json", content, source="auto").json()["detectedLanguage"]["language"] == "de"


@pytest.mark.parametrize(
    ("name", "size", "status", "words"),
    [("a.docx", 1, 400, ".po"), ("a.json", 1, 400, "the file, line 1"), ("a.txt", 11 * 2**20, 413, "10 MB")],
)
def test_a_bad_file_is_refused(client, name, size, status, words):
    reply = upload(client, name, b"{" * size)
    assert reply.status_code == status
    assert words in reply.json()["error"]


def test_held_files_are_bounded_and_expire(monkeypatch):
    monkeypatch.setattr(app, "MAX_DOWNLOAD_BYTES", 3)
    with serving(Shouting()) as client:
        with monkeypatch.context() as patch:
            patch.setattr(app, "DOWNLOAD_SECONDS", 0)
            address = upload(client, "a.txt", "text").json()["translatedFileUrl"]
        assert client.get(address).status_code == 404
        assert [upload(client, "b.txt", "text").status_code for _ in "12"] == [200, 429]


def test_a_key_guards_every_route_that_takes_text():
    with serving(Shouting(), api_key="clé") as client:
        for key, status in [(None, 403), ("cle", 403), (["clé"], 403), ("clé", 200)]:
            assert translate(client, "a", api_key=key).status_code == status
            assert client.post("/detect", json={"q": "a", "api_key": key}).status_code == status
        assert [upload(client, "a.txt", "a", api_key=key).status_code for key in ("", "clé")] == [403, 200]
        assert client.get("/health").json() == {"status": "ok"}
        assert client.get("/frontend/settings").json()["keyRequired"]


def test_a_full_queue_answers_429_and_recovers(monkeypatch):
    monkeypatch.setattr(app, "MAX_TEXT_REQUESTS", 1)
    with serving(model := Shouting()) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(translate, client, "wait")
        assert model.waiting.acquire(timeout=60)
        assert (translate(client, "a").status_code, client.get("/health").status_code) == (429, 200)
        model.released.set()
        assert [first.result().status_code, translate(client, "a").status_code] == [200, 200]


def test_every_reply_is_that_of_its_own_request(client):
    texts = [f"sentence {'x' * (number % 7)} {number}" for number in range(200)]
    with ThreadPoolExecutor(32) as pool:
        replies = pool.map(lambda text: translate(client, text).json()["translatedText"], texts)
        assert list(replies) == [text.upper() for text in texts]


@pytest.mark.parametrize(
    ("models", "words"), [([Shouting([])], "names no languages"), ([Shouting(), Shouting()], "earlier")]
)
def test_a_model_that_would_serve_nothing_is_refused(models, words):
    with pytest.raises(CrossDecError, match=words):
        Service([("model", model) for model in models])


def test_a_one_way_service_has_only_the_translators_own_direction():
    model = Shouting([("en", "fr"), ("en", "de")], source_lang="en", target_lang="de")
    service = Service([("model", model)], one_way=True)
    assert service.pairs == [("en", "de")]
