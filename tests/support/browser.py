from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from support.programs import need

expect.set_options(timeout=30_000)

QUICKER_TIMERS = "{ const real = setTimeout; setTimeout = (then, ms) => real(then, ms / 4); }"
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@asynccontextmanager
async def chromium(program=None):
    program = program or need("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        try:
            yield browser
        finally:
            await browser.close()


async def sign_in(page, name, password):
    await page.get_by_label("User name").fill(name)
    await page.get_by_label("Password").fill(password)
    await page.keyboard.press("Enter")
    await page.get_by_role("navigation").wait_for()


@asynccontextmanager
async def window(browser, gateway, width=1280, height=800, **options):
    """A page on which no script may fail, and nothing may be blocked or fetched from elsewhere."""
    url, faults = f"http://{gateway.config.http.listen}/", []
    viewport = {"width": width, "height": height}
    async with await browser.new_context(base_url=url, viewport=viewport, **options) as context:
        await context.add_init_script(QUICKER_TIMERS)
        page = await context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        yield page
    assert not faults, faults


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("main").get_by_role("link", name=name)


async def shows(page, *words, within="body"):
    for each in words:
        await expect(page.locator(within)).to_contain_text(each)


async def lacks(page, words, within="body"):
    await expect(page.locator(within)).not_to_contain_text(words)
