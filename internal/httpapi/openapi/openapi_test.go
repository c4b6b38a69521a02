package openapi

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/gapless-feed/gapless/internal/api"
)

func load(t *testing.T) *openapi3.T {
	t.Helper()
	doc, err := openapi3.NewLoader().LoadFromData(document)
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func TestSchemasHaveTheFieldsOfTheGoTypes(t *testing.T) {
	schemas := load(t).Components.Schemas
	for _, value := range []any{
		api.EventsRequest{}, api.Event{}, api.Batch{}, api.Rows{}, api.AckRequest{}, api.AckResponse{},
		api.WaitRequest{}, api.WaitResponse{}, api.Error{}, api.ErrorBody{},
		api.Status{}, api.FeedStatus{}, api.TrackedStatus{}, api.TransactionStatus{}, api.SubscriberStatus{}, api.FollowerStatus{}, api.FollowedStatus{},
		api.HoldRequest{}, api.Hold{}, api.AdvanceRequest{}, api.Advanced{}, api.ResetRequest{}, api.SkipRequest{}, api.ConsumerStatus{},
		api.GuardStatus{}, api.PollerStatus{}, api.HeldBack{}, api.Blocker{}, api.UnguardedStatus{},
	} {
		goType := reflect.TypeOf(value)
		var all, required []string
		for field := range goType.Fields() {
			name, _, optional := strings.Cut(field.Tag.Get("json"), ",omit")
			all = append(all, name)
			if !optional {
				required = append(required, name)
			}
		}
		schema := schemas[goType.Name()].Value
		expectNames(t, goType.Name()+"'s properties", slices.Collect(maps.Keys(schema.Properties)), all)
		expectNames(t, goType.Name()+"'s required properties", schema.Required, required)
	}
}

func expectNames(t *testing.T, what string, got, want []string) {
	t.Helper()
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("%s are %q, want %q", what, got, want)
	}
}

func TestLimitsAreTheSidecars(t *testing.T) {
	schemas := load(t).Components.Schemas
	names := schemas["WaitRequest"].Value.Properties["for"].Value.OneOf[1].Value
	got := []any{schemas["Limit"].Value.Default, *schemas["Limit"].Value.Max, *schemas["Name"].Value.MaxLength, *names.MaxItems}
	want := []any{float64(api.DefaultLimit), float64(api.MaxLimit), uint64(api.MaxNameBytes), uint64(api.MaxAudienceNames)}
	if !slices.Equal(got, want) {
		t.Errorf("the document's limits are %v, want %v", got, want)
	}
}
