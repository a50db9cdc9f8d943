"""The page, for a caller that has a private voice and may only use a shared one."""

from playwright.sync_api import expect

from e2e.page import VOICES, alert, press, visit

SHARED = {"name": "ours", "is_owner": False, "is_shared": True}
PRIVATE = {"name": "mine", "is_owner": True, "is_shared": False}


def listing(*saved):
    return 200, {"voices": ["default", "mine", "ours"], "uploaded_voices": saved}


def test_only_an_own_voice_can_be_deleted_and_no_shared_one_speaks_for_it(page, relay):
    relay.answers[VOICES] = listing(SHARED, PRIVATE)
    visit(page, relay.url)
    for name, is_own in (("ours", False), ("mine", True)):
        page.get_by_role("combobox").select_option(name)
        expect(page.get_by_role("button", name="Delete voice")).to_be_visible(visible=is_own)
    relay.answers[VOICES] = listing(SHARED, SHARED | {"name": "mine"})
    press(page, "Speak")
    expect(alert(page)).to_contain_text("no longer has the voice")
