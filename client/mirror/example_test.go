package mirror_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gapless-feed/gapless/client/mirror"
)

// After gapless track tenants users, and gapless serve --feed gapless.changes.
func Example() {
	type Tenant struct{ Name string }
	type User struct {
		TenantID int64
		Email    string
	}
	tenants := mirror.NewTable[int64, Tenant]("tenants")
	users := mirror.NewTable[int64, User]("users")
	byEmail := mirror.NewIndex(users, func(u User) string { return u.Email })

	m, err := mirror.Start(context.Background(), "http://127.0.0.1:8432", mirror.Options{Name: "web"}, tenants, users)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()

	// For each request:
	view, err := m.View()
	if err != nil {
		return // read the database instead, or answer 503
	}
	for user := range byEmail.Find(view, "ann@example.org") {
		tenant, _ := tenants.Get(view, user.TenantID) // a foreign key holds in every view
		fmt.Println(tenant.Name)
	}
}
