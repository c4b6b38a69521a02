package integration

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

const modulePath = "github.com/gapless-feed/gapless/"

// Each line of the release's listing is something that users' code may rely on.
func TestReleasedGoNamesKeepTheirSignatures(t *testing.T) {
	t.Parallel()
	today := listExported(t, "..", "client", "client/memcache", "pgwire", "proxy", "tracker")
	for line := range strings.SplitSeq(strings.TrimSpace(releasedFile(t, "names.txt")), "\n") {
		if !slices.Contains(today, line) {
			t.Errorf("gone or changed: %s", line)
		}
	}
}

// listExported lists the names of packages in the checkout at root, and those of
// the internal types that they lead to.
func listExported(t *testing.T, root string, packages ...string) []string {
	t.Helper()
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-C", root, "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	})
	l := listing{seen: map[types.Object]bool{}}
	for _, path := range packages {
		pkg, err := compiled.Import(modulePath + path)
		pgtest.Must(t, err)
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				l.object(pkg.Scope().Lookup(name))
			}
		}
	}
	slices.Sort(l.lines)
	return l.lines
}

// listing has one line for each fact, so that adding a name changes no line.
type listing struct {
	lines []string
	seen  map[types.Object]bool
}

func (l *listing) addf(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func (l *listing) object(object types.Object) {
	if l.seen[object] || object.Pkg() == nil || !strings.HasPrefix(object.Pkg().Path(), modulePath) {
		return
	}
	l.seen[object] = true
	name := object.Pkg().Name() + "." + object.Name()
	switch object := object.(type) {
	case *types.Const:
		l.addf("%s const %s = %s", name, l.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		l.addf("%s var %s", name, l.spell(object.Type()))
	case *types.TypeName:
		if named, ok := object.Type().(*types.Named); ok {
			l.definition(name+l.typeParameters(named.TypeParams()), named)
		} else {
			l.addf("%s = %s", name, l.spell(object.Type()))
		}
	default:
		l.addf("%s %s", name, l.spell(object.Type()))
	}
}

func (l *listing) definition(name string, named *types.Named) {
	if structure, ok := named.Underlying().(*types.Struct); ok {
		l.addf("%s type struct", name)
		if types.Comparable(named) {
			l.addf("%s is comparable", name)
		}
		for field := range structure.Fields() {
			if field.Exported() {
				l.addf("%s.%s field %s", name, field.Name(), l.spell(field.Type()))
			}
		}
	} else {
		// An interface is one line, since one more method breaks those who implement it.
		l.addf("%s type %s", name, l.spell(named.Underlying()))
	}
	for receiver, set := range map[string]types.Type{name: named, "*" + name: types.NewPointer(named)} {
		for method := range types.NewMethodSet(set).Methods() {
			if method.Obj().Exported() {
				l.addf("%s.%s %s", receiver, method.Obj().Name(), l.spell(method.Type()))
			}
		}
	}
}

// spell writes a type without the names of parameters, and lists the types in it.
func (l *listing) spell(typ types.Type) string {
	switch typ := types.Unalias(typ).(type) {
	case *types.Signature:
		return "func" + l.typeParameters(typ.TypeParams()) + l.tuple(typ.Params(), typ.Variadic()) + " " + l.tuple(typ.Results(), false)
	case *types.Interface:
		if typ.NumMethods() > 0 {
			var methods []string
			for method := range typ.Methods() {
				methods = append(methods, method.Name()+" "+l.spell(method.Type()))
			}
			return "interface{" + strings.Join(methods, "; ") + "}"
		}
	case *types.Named:
		l.object(typ.Obj())
	case interface{ Elem() types.Type }:
		l.spell(typ.Elem())
	}
	return types.TypeString(types.Unalias(typ), (*types.Package).Name)
}

func (l *listing) tuple(tuple *types.Tuple, variadic bool) string {
	var items []string
	for item := range tuple.Variables() {
		items = append(items, l.spell(item.Type()))
	}
	if variadic {
		items[len(items)-1] = "..." + strings.TrimPrefix(items[len(items)-1], "[]")
	}
	return "(" + strings.Join(items, ", ") + ")"
}

func (l *listing) typeParameters(list *types.TypeParamList) (text string) {
	for parameter := range list.TypeParams() {
		text += fmt.Sprintf("[%s %s]", parameter, l.spell(parameter.Constraint()))
	}
	return text
}
