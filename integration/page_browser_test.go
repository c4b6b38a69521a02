//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// screenshotsEnv names a folder for pictures of what the tests saw.
const screenshotsEnv = "GAPLESS_TEST_SCREENSHOTS"

// browser is one tab of a Chromium of its own, which can reach only loopback.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(rig.Require(t, "chromium")),
		chromedp.NoSandbox, // Chromium's sandbox refuses to start as root
		chromedp.DisableGPU,
		chromedp.WindowSize(1100, 800),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE ::ffff:7f00:1"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := &browser{t, ctx}
	b.do(chromedp.Navigate("about:blank"))
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	pgtest.Must(b.t, chromedp.Do(b.ctx, steps...))
}

// evaluate returns the value of a JavaScript expression or promise.
func evaluate[T any](b *browser, expression string) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// jsString writes text as a JavaScript literal.
func jsString(text string) string {
	literal, _ := json.Marshal(text)
	return string(literal)
}

// expectAll waits until the elements that selector finds have these values of property.
func (b *browser) expectAll(selector, property string, want ...string) {
	b.t.Helper()
	expression := fmt.Sprintf("Array.from(document.querySelectorAll(%s), e => e.%s)", jsString(selector), property)
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(50 * time.Millisecond) {
		got := evaluate[[]string](b, expression)
		if slices.Equal(got, want) {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("%s of %s:\n got %q\nwant %q", property, selector, got, want)
		}
	}
}

func (b *browser) expectTexts(selector string, want ...string) {
	b.t.Helper()
	b.expectAll(selector, "textContent.trim()", want...)
}

// await waits until a JavaScript expression is true.
func (b *browser) await(expression string) {
	b.t.Helper()
	rig.Eventually(b.t, expression, func() bool { return evaluate[bool](b, "Boolean("+expression+")") })
}

// click uses the mouse, as a reader would, on the first element that selector finds.
func (b *browser) click(selector string) {
	b.t.Helper()
	at := evaluate[[]float64](b, fmt.Sprintf(`(e => {
		e.scrollIntoView({block: "nearest"})
		const box = e.getBoundingClientRect()
		return [box.x + 5, box.y + box.height / 2]
	})(document.querySelector(%s))`, jsString(selector)))
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// filter types text over what the page's filter holds.
func (b *browser) filter(text string) {
	b.t.Helper()
	b.click("#filter")
	evaluate[bool](b, `document.activeElement.select(), true`)
	b.do(chromedp.KeyEvent("\b" + text))
}

// awaitRefresh returns once the page has drawn another answer, when it sets its title.
func (b *browser) awaitRefresh() {
	b.t.Helper()
	evaluate[bool](b, `new Promise(done => new MutationObserver(() => done(true)).observe(document.querySelector("title"), {childList: true, characterData: true, subtree: true}))`)
}

func (b *browser) forbidOverflow(width int64) {
	b.t.Helper()
	if !evaluate[bool](b, `[document.documentElement, ...document.querySelectorAll("section")].every(e => e.scrollWidth <= e.clientWidth)`) {
		b.t.Errorf("the page overflows a screen of %d pixels", width)
	}
}

// forbidComplaints fails the test at its end if the page has thrown, or the
// browser has blocked anything.
func (b *browser) forbidComplaints() {
	ctx, stop := context.WithCancel(b.ctx)
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err == nil && message.Source != "network" {
				b.t.Errorf("the browser's console says: %v", message)
			}
		}
	}()
	b.t.Cleanup(func() { stop(); <-done })
}

func (b *browser) prefer(colorScheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: colorScheme}},
	})
	pgtest.Must(b.t, err)
}

func (b *browser) screenshot(name string) {
	b.t.Helper()
	if folder := os.Getenv(screenshotsEnv); folder != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		pgtest.Must(b.t, err)
		pgtest.Must(b.t, os.WriteFile(filepath.Join(folder, name+".png"), picture, 0o600))
	}
}
