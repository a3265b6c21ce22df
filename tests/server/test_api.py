"""LibreTranslate's API, over a real socket."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from libretranslatepy import LibreTranslateAPI
from serving import Shouting, serving

from crossdec import CrossDecError
from crossdec.server import app
from crossdec.server.service import Service
from crossdec.text.languages import find_language

EN_FR = {"source": "en", "target": "fr"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SPANISH = "Hoy hace muy buen tiempo, y vamos al mercado."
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
    assert api.translate(FRENCH, "auto", "fr") == FRENCH
    assert api.detect(GERMAN)[0]["language"] == "de"
    assert api.languages() == [
        {"code": "en", "name": "English", "targets": ["fr", "zh-Hant"]},
        {"code": "fr", "name": "French", "targets": []},
        {"code": "de", "name": "German", "targets": ["fr"]},
        {"code": "zh-Hant", "name": "Chinese (Traditional)", "targets": []},
    ]


@pytest.mark.parametrize("api_key", [None, "key"])
def test_weblate_finds_its_languages_and_gets_its_translations(api_key):
    """Weblate shortens its code until it is a listed one, and sends its key even if that is empty."""
    own_codes = {"zh_Hans": "zh_CN", "zh_Hant": "zho_Hant", "pt_BR": "pob", "nb_NO": "no", "tl": "tgl_Latn"}
    own_codes |= {"sr": "srp_Cyrl", "sr_Latn": "srp_Latn"}
    model = Shouting([("en", own) for own in ["pt", *own_codes.values()]])
    with serving(model, api_key=api_key) as client:
        listed = [language["code"] for language in client.get("/languages").json()]
        assert listed == ["en", "pt", "zh-Hans", "zh-Hant", "pt-BR", "nb", "tl", "sr", "sr-Latn"]
        for code, own in own_codes.items():
            target = next(one for one in (code.replace("_", "-"), code.split("_")[0]) if one in listed)
            fields = {"api_key": api_key or "", "source": "en", "target": target}
            batch = client.post("/translate", json={"q": ["open [X5X]", "save"], **fields})
            assert batch.json()["translatedText"] == ["OPEN [X5X]", "SAVE"]
            earlier_versions = client.post("/translate", data={"q": "open", **fields})
            assert earlier_versions.json()["translatedText"] == "OPEN"
            assert find_language(model.batches[-1][1], own_codes.values()) == own  # as a Translator chooses


def test_libretranslates_other_codes_choose_the_same_varieties():
    model = Shouting([("en", own) for own in ("zho_Hant", "zho_Hans", "pt", "pt_BR", "nob_Latn")])
    own_codes = {"zh": "zho_Hans", "zh-hans": "zho_Hans", "ZT": "zho_Hant", "pb": "pt_BR", "pt": "pt"}
    with serving(model) as client:
        for code, own in own_codes.items():
            assert translate(client, "a", target=code).status_code == 200
            assert model.batches[-1][1] == own
        assert translate(client, "a", target="no").status_code == 200


@pytest.mark.parametrize("q", ["it costs €12 + 是", "it costs %E2%82%AC12 %2B 是"])
def test_a_form_is_utf8_whether_it_is_percent_encoded_or_not(client, q):
    reply = client.post("/translate", content=f"q={q}&source=en&target=fr", headers=FORM)
    assert reply.json()["translatedText"] == ("IT COSTS €12 + 是" if "%" in q else "IT COSTS €12   是")


@pytest.mark.parametrize("q", [b"caf\xe9", b"caf%E9"])
def test_a_form_in_another_encoding_is_refused_and_not_garbled(client, q):
    reply = client.post("/translate", content=b"source=en&target=fr&q=" + q, headers=FORM)
    assert reply.status_code == 400
    assert "UTF-8" in reply.json()["error"]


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
    assert translate(client, "", format="", alternatives="").json() == {"translatedText": "", "warnings": []}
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
    reply = translate(client, [ENGLISH, GERMAN, FRENCH], source="auto", alternatives=1, alignment=True).json()
    assert [found["language"] for found in reply["detectedLanguage"]] == ["en", "de", "fr"]
    assert all(90 < found["confidence"] <= 100 for found in reply["detectedLanguage"])
    assert reply["translatedText"] == [ENGLISH.upper(), GERMAN.upper(), FRENCH]
    assert reply["alternatives"][2] == reply["alignment"][2] == []
    assert [[warning["kind"] for warning in own] for own in reply["warnings"]] == [[], [], ["language"]]
    assert any(source == "deu_Latn" and GERMAN in texts for source, _, texts in model.batches)


@pytest.mark.parametrize("source", ["auto", "French"])
def test_a_page_or_a_file_in_the_target_language_comes_back_as_it_is(client, source):
    page = f"<script>{ENGLISH * 9}</script><p lang=fr>{FRENCH}\r\n"
    assert translate(client, page, source=source, format="html").json()["translatedText"] == page
    assert client.get(upload(client, "a.html", page, source=source).json()["translatedFileUrl"]).text == page


def test_another_script_is_not_passed_off_as_a_translation():
    with serving(Shouting([("en", "zh")])) as client:
        assert translate(client, "汉语", source="zh-Hans", target="zh-Hant").status_code == 400


def test_a_language_that_is_not_served_is_detected_and_refused_by_name(client):
    first, *others = client.post("/detect", json={"q": SPANISH}).json()
    assert (first["language"], first["confidence"] > 80) == ("es", True)
    assert {"en", "fr", "de", "zh-Hant"} <= {found["language"] for found in others}
    for reply, words in [
        (translate(client, SPANISH, source="auto"), "The text seems to be in Spanish"),
        (translate(client, [ENGLISH, SPANISH], source="auto"), "Text 2 seems to be in Spanish"),
        (translate(client, GERMAN, source="auto", target="zt"), "German, which this server does not"),
        (
            upload(client, "a.txt", SPANISH, source="auto"),
            "a.txt cannot be translated. The text seems to be in Spanish",
        ),
    ]:
        assert reply.status_code == 400
        assert words in reply.json()["error"]


def test_a_text_too_short_to_tell_is_translated():
    texts = ["Hello", "Hello World", "Save", "OK", "12", "", "https://example.org/a", "0x1F 2024-01-01 " * 9]
    with serving(Shouting()) as client:
        assert translate(client, texts, source="auto").json()["translatedText"] == list(map(str.upper, texts))


def test_a_word_that_could_be_of_any_language_takes_that_of_its_list():
    english, french = [ENGLISH] * 5 + ["Ukrainian", "trouble"], [FRENCH] * 5 + ["Contraste"]
    with serving(Shouting()) as client:
        assert translate(client, "Ukrainian", source="auto").status_code == 400
        for texts, expected in [(english, list(map(str.upper, english))), (french, french)]:
            assert translate(client, texts, source="auto").json()["translatedText"] == expected
        mixed = translate(client, [*english, FRENCH], source="auto").json()
        assert mixed["translatedText"][-1] == FRENCH


def test_a_language_is_detected_under_its_served_code_or_by_elimination():
    texts = {
        "ay": "Jichhürux wali sumawa, jiwasax qhatur sarañäni ukat ch'uqi alañäni.",  # which py3langid lacks
        "nb": "Jeg liker ikke å stå opp tidlig om morgenen.",
        "zh-Hans": "今天天气很好",
        "es": SPANISH,
    }
    with serving(Shouting([(code, "es") for code in ("aym", "nob_Latn", "zho_Hans")])) as client:
        for code, text in texts.items():
            assert client.post("/detect", json={"q": text}).json()[0]["language"] == code


def test_with_a_memory_each_reply_has_its_origin_match_and_risk():
    def provenance(reply):
        return [reply.json()[name] for name in ("origin", "match", "risk")]

    stored = {"source": "stored a", "target": "STORED A", "similarity": 1.0}
    near = {"source": "like b too", "target": "LIKE B TOO", "similarity": 0.8}
    with serving(Shouting(), memory=True) as client:
        assert client.get("/frontend/settings").json()["memory"]
        assert provenance(translate(client, "stored a")) == ["memory", stored, 0.05]
        assert provenance(translate(client, ["like b", "c"])) == [["model"] * 2, [near, None], [0.2, 0.2]]
        pages = translate(client, ["<p>like b<p>room 13<p>stored a", "<p>stored a"], format="html")
        assert provenance(pages) == [["model", "memory"], [stored, stored], [0.9, 0.05]]
        assert provenance(upload(client, "a.txt", "like b\nroom 13")) == ["model", near, 0.9]


@pytest.mark.parametrize(
    ("cors", "origin", "allowed"),
    [
        ([], "https://a.example", None),
        ([], "null", None),
        (["https://a.example"], "https://a.example", "https://a.example"),
        (["https://a.example"], "https://a.example.org", None),
        (["*"], "https://b.example", "*"),
    ],
)
def test_only_a_named_site_may_call_the_api(cors, origin, allowed):
    with serving(model := Shouting(), cors=cors) as client:
        client.headers["Origin"] = origin
        asked = {"Access-Control-Request-Method": "POST"}
        asked["Access-Control-Request-Headers"] = "content-type,x-requested-with"
        preflight = client.options("/translate", headers=asked)
        form = client.post("/translate", data={"q": "a", **EN_FR})  # which a browser sends without asking
        assert (preflight.is_success, form.status_code) == ((True, 200) if allowed else (False, 403))
        plain = {"Content-Type": "text/plain; application/json"}  # and this too
        disguised = client.post("/translate", content=json.dumps({"q": "a", **EN_FR}), headers=plain)
        assert disguised.status_code == form.status_code
        assert len(model.batches) == (2 if allowed else 0)
        for reply in (preflight, form, translate(client, None), client.get("/languages")):
            assert reply.headers.get("Access-Control-Allow-Origin") == allowed


def test_the_servers_own_page_and_a_browsers_add_on_need_no_cors(client):
    for headers in (
        {"Origin": str(client.base_url).rstrip("/")},
        {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "moz-extension://1234"},
    ):
        assert client.post("/translate", data={"q": "a", **EN_FR}, headers=headers).status_code == 200


def test_only_the_pages_own_files_are_served_and_never_from_a_stale_cache(client):
    for path in app.ASSETS.iterdir():
        reply = client.get(f"/assets/{path.name}")
        assert (reply.content, reply.headers["Cache-Control"]) == (path.read_bytes(), "no-cache")
    assert client.get("/assets/..%2Fapp.py").status_code == client.get("/assets/app.py").status_code == 404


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
    ("name", "content", "cause", "remedy"),
    [
        ("a.PDF", b"%PDF", "This kind of file is not supported", "save it as HTML or text."),
        ("a.png", b"", "This kind of file is not supported", "choose plain text, subtitles"),
        ("a.json", b"{", "Line 1: not valid JSON", "mend it."),
        ("a.srt", b"hello\nthere\n", "Line 1: ", "correct that line, or export the file again."),
        ("a.vtt", b"hello\n", "Line 1: ", "correct that line, or export the file again."),
        ("a.txt", b"a\ncaf\xc3\xa9 \xe9\n", "Line 2: ", "save it as text in UTF-8."),
        ("a.po", b'msgid ""\nmsgstr "Language: de\\n"\n', "It is a catalogue for 'de'", "another language"),
    ],
)
def test_a_bad_file_is_refused_in_a_visitors_words(client, name, content, cause, remedy):
    reply = upload(client, name, content)
    assert reply.status_code == 400
    assert (error := reply.json()["error"]).startswith(f"{name} cannot be translated. {cause}")
    assert remedy in error
    assert "`" not in error


def test_the_limit_on_a_file_is_the_one_that_the_settings_give(client):
    limit = client.get("/frontend/settings").json()["fileSizeLimit"]
    assert upload(client, "a.txt", b"a" * limit, source="fr").status_code == 200
    reply = upload(client, "a.txt", b"a" * (limit + 2**13))
    assert reply.status_code == 413
    assert "10 MB" in reply.json()["error"]


def test_held_files_are_bounded_and_expire(monkeypatch):
    monkeypatch.setattr(app, "MAX_DOWNLOAD_BYTES", 3)
    with serving(Shouting()) as client:
        with monkeypatch.context() as patch:
            patch.setattr(app, "DOWNLOAD_SECONDS", 0)
            address = upload(client, "a.txt", "text").json()["translatedFileUrl"]
        assert (expired := client.get(address)).status_code == 404
        assert "translate the file again" in expired.json()["error"]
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
