package client

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func bigBatch() []byte {
	events := make([]string, 10_000)
	for i := range events {
		events[i] = fmt.Sprintf(`{"id":%d,"row":{"id": %[1]d, "item": "tea {\"é\\", "change": -3, "created_at": "2026-01-02T03:04:05.678901+00:00"}}`, i)
	}
	return []byte(`{"events":[` + strings.Join(events, ",") + `],"ids":[[0,9999]],"cursor":"c","more":true}`)
}

func FuzzSplitEventsAgreesWithEncodingJSON(f *testing.F) {
	f.Add([]byte(`{"events":[{"id":-1,"row":{"a": "}\\", "b": [{"c": "\"{"}]}},{"id":2,"row":{}}],"cursor":"c"}`))
	f.Add([]byte(`{"events":[{"id":1,"row":{}},{"id":2,"row":{},"ids":[[1,2]]}],"cursor":"c"}`))
	f.Add([]byte(`{"events":[],"cursor":"c"}`))
	f.Add([]byte(`{"events":[{"id":1,"row":{"a":"\`))
	f.Fuzz(func(t *testing.T, data []byte) {
		events, rest := splitEvents(data)
		var want, others struct{ Events []Event }
		if events == nil || json.Unmarshal(data, &want) != nil {
			return
		}
		if err := json.Unmarshal(rest, &others); err != nil {
			t.Fatalf("the rest is %s: %v", rest, err)
		}
		if repeatedKey := strings.Count(strings.ToLower(string(rest)), "event") > 1; !repeatedKey && !reflect.DeepEqual(events, want.Events) {
			t.Errorf("got %+v, want %+v", events, want.Events)
		}
	})
}

func TestEitherLayoutDecodesAlike(t *testing.T) {
	compact := bigBatch()
	if events, _ := splitEvents(compact); len(events) != 10_000 {
		t.Fatalf("the fast path found %d events", len(events))
	}
	fast, _, fastErr := decodeBatch(compact)
	slow, _, slowErr := decodeBatch(append([]byte(" "), compact...))
	if fastErr != nil || slowErr != nil || !fast.More || !reflect.DeepEqual(fast, slow) {
		t.Errorf("the batches differ; errors %v, %v", fastErr, slowErr)
	}
	if _, _, err := decodeBatch(compact[:len(compact)-1]); err == nil {
		t.Error("a batch that was cut short was accepted")
	}
}

func BenchmarkDecodeBatch(b *testing.B) {
	data := bigBatch()
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		if _, _, err := decodeBatch(data); err != nil {
			b.Fatal(err)
		}
	}
}
