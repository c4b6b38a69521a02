package conformance_test

import (
	"testing"

	suite "github.com/gapless-feed/gapless/sdk/conformance"
)

func TestEveryDigitAndLetterIsKept(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		// The keys are neighbours that a double cannot tell apart. The last name has what some languages take for the end of a line.
		const awkward = ` VALUES
			(9007199254740992, 1, '12345678901234567890.10', 0.1234567890123456789012345678901234567890),
			(9007199254740993, 1, 'a "quote": 1.50, \', 1.50),
			(9223372036854775807, 1, '__proto__', 123456789012345678901234567890),
			(-9223372036854775808, 1, '', -0.00000001),
			(0, 1, U&'\00e9 \+01F375 \2028 \0085 \000a', 100000000000000000000000.0)`
		s.exec(`INSERT INTO users` + awkward)
		mirror := s.open(mirrorOf(s.serve().URL(), ""))
		s.exec(`INSERT INTO teams` + awkward)
		mirror.expectSynced()

		s.exec(`DELETE FROM users WHERE id = 9007199254740993; UPDATE teams SET balance = 1.5 WHERE id = 9007199254740993`)
		mirror.expectSynced()
		for _, table := range bothTables {
			for _, key := range []string{"0", "9007199254740992", "9007199254740993", "9223372036854775806", "9223372036854775807", "-9223372036854775808"} {
				expect(t, table+" at "+key, s.rows(table, "id = '"+key+"'"), mirror.must(suite.Request{Do: suite.Get, Table: table, Key: key}).Rows)
			}
		}
	})
}

func TestIndexesAndCallbacks(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		mirror := s.open(mirrorOf(s.serve().URL(), ""))
		row := func(id, name, balance string) *suite.Row { return &suite.Row{ID: id, Name: name, Balance: balance} }
		ann, bob, red := row("1", "ann", "10"), row("2", "bob", "20"), row("1", "red", "30")
		for _, step := range []struct {
			sql  string
			want []suite.Change
		}{
			{`SELECT`, []suite.Change{{Table: "users", New: ann}, {Table: "users", New: bob}, {Table: "teams", New: red}}},
			{`UPDATE users SET name = 'ann' WHERE id = 2`, []suite.Change{{Table: "users", Old: bob, New: row("2", "ann", "20")}}},
			{`UPDATE users SET id = 3 WHERE id = 1`, []suite.Change{{Table: "users", Old: ann}, {Table: "users", New: row("3", "ann", "10")}}},
			{`INSERT INTO users VALUES (4, 1, 'bob', 0); DELETE FROM users WHERE id = 4`, nil},
			{`TRUNCATE users; INSERT INTO users VALUES (2, 2, 'bob', 20)`, []suite.Change{
				{Table: "users", Old: row("2", "ann", "20"), New: bob}, {Table: "users", Old: row("3", "ann", "10")},
			}},
		} {
			s.exec(step.sql)
			mirror.expectSynced()
			expect(t, "the callbacks after "+step.sql, step.want, mirror.do(suite.Changes).Changes)
			for _, name := range []string{"ann", "bob", "red"} {
				expect(t, name+" after "+step.sql, s.rows("users", "name = '"+name+"'"), mirror.must(suite.Request{Do: suite.Find, Table: "users", Name: name}).Rows)
			}
		}
	})
}

func TestFilter(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		s.exec(`INSERT INTO users VALUES (3, 3, 'cat', 0)`)
		mirror := s.open(suite.Request{Do: suite.Mirror, URL: s.serve().URL(), Feed: changes, Tables: []string{"users"}, Scopes: []string{"1", "3"}})
		for _, sql := range []string{`SELECT`, `UPDATE users SET tenant_id = 3 - tenant_id WHERE id < 3; UPDATE teams SET balance = 0`} {
			s.exec(sql)
			mirror.do(suite.Sync)
			expect(t, "the rows after "+sql, tables{"users": s.rows("users", "tenant_id IN (1, 3)")}, mirror.do(suite.Read).Tables)
		}
	})
}
