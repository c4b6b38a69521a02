package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/cursor"
)

// Users keep cursor files, so a change of layout takes a new version, and
// parseCursorFile keeps reading the old ones.
const (
	cursorFileVersion  = 1
	maxCursorFileBytes = 2 * cursor.MaxTextBytes
)

type cursorFileContent struct {
	Version int    `json:"version"`
	Cursor  string `json:"cursor"`
}

// cursorFile is the file of tail --cursor-file.
type cursorFile struct {
	path string
	// saved is what the file holds; zero if it is absent or empty.
	saved client.Cursor
}

// open reads the file, and finds out before any output whether it can be replaced.
func (f *cursorFile) open() error {
	if target, err := filepath.EvalSymlinks(f.path); err == nil {
		f.path = target // a rename would replace the link
	}
	if err := f.read(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cursor file %s: %w", f.path, err)
	}
	probe, err := renameio.NewPendingFile(f.path, f.beside())
	if err != nil {
		return f.unwritable(err)
	}
	return probe.Cleanup()
}

func (f *cursorFile) read() error {
	info, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() > maxCursorFileBytes {
		return errNotCursorFile
	}
	data, err := os.ReadFile(f.path)
	if err == nil {
		f.saved, err = parseCursorFile(data)
	}
	return err
}

var errNotCursorFile = errors.New("it is damaged or is some other file; check the path, or delete it to start again from --from")

func parseCursorFile(data []byte) (client.Cursor, error) {
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); len(data) == 0 {
		return client.Cursor{}, nil // as mktemp leaves it; save never does
	}
	var content cursorFileContent
	if json.Unmarshal(data, &content) != nil {
		content = cursorFileContent{cursorFileVersion, string(data)} // a cursor that was pasted in
	}
	if content.Version > cursorFileVersion {
		return client.Cursor{}, fmt.Errorf("it has format %d and this Gapless reads format %d; upgrade Gapless", content.Version, cursorFileVersion)
	}
	saved, err := client.ParseCursor(content.Cursor)
	if content.Version != cursorFileVersion || saved.IsZero() {
		return client.Cursor{}, errors.Join(errNotCursorFile, err)
	}
	return saved, nil
}

// save replaces the file atomically.
func (f *cursorFile) save(position client.Cursor) error {
	if position == f.saved {
		return nil
	}
	data, err := json.Marshal(cursorFileContent{cursorFileVersion, position.String()})
	if err == nil {
		err = renameio.WriteFile(f.path, append(data, '\n'), 0o644, f.beside())
	}
	if err != nil {
		return f.unwritable(err)
	}
	f.saved = position
	return nil
}

func (f *cursorFile) beside() renameio.Option { return renameio.WithTempDir(filepath.Dir(f.path)) }

func (f *cursorFile) unwritable(err error) error {
	return fmt.Errorf("cannot write the cursor file %s: %w; its folder must exist, be writable and have room", f.path, err)
}
