package frontier

import (
	"testing"
	"time"
)

func TestHistoryNeverGivesALaterFrontier(t *testing.T) {
	var h History
	for i := range int64(10_000) {
		held := h
		h = h.With(Point{Through: i, At: Moment(10 + 10*i)})
		if through, _ := held.Before(Moment(1 << 40)); i > 0 && through != i-1 {
			t.Fatalf("the history before %d now ends at %d", i, through)
		}
	}
	if _, known := h.Before(9); known || len(h) > maxPoints {
		t.Errorf("known before the first: %v; %d points", known, len(h))
	}
	for i := range int64(10_000) {
		through, known := h.Before(Moment(19 + 10*i))
		if !known || through > i || i >= 10_000-maxPoints/2 && through != i {
			t.Fatalf("after %d: %d, %v", i, through, known)
		}
	}
}

func TestReceivedDatesNoFrontierEarly(t *testing.T) {
	const s = Moment(time.Second)
	got := Reading{History: History{{1, 5 * s}, {2, 905 * s}, {3, 1_005 * s}}}.Received(1_005*s, 199*s, 200*s)
	for i, want := range []Moment{Earliest + 1, 101 * s, 200 * s} {
		if got.History[i].At != want {
			t.Errorf("point %d is at %v, want %v", i, got.History[i].At, want)
		}
	}
	if _, known := got.History.Before(Earliest); known || got.ReadAt != 199*s {
		t.Errorf("%+v", got)
	}
}
