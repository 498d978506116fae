package snapshot

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// maxDumpSize is the most bytes of all files together.
const maxDumpSize = 8 << 30

var errDumpTooLarge = fmt.Errorf("the dump takes more than %d GiB", maxDumpSize>>30)

// FromDump reads what kubectl get saves as JSON or YAML. A path is a file, "-" for stdin, or a directory,
// which stands for each .json, .yaml and .yml file below it. If two files have an object, the later one wins.
func FromDump(paths []string, stdin io.Reader, namespace string) (*Snapshot, error) {
	files, err := filesOf(paths)
	if err != nil {
		return nil, err
	}
	s := empty(namespace, "the dump has none")
	input := &budget{left: maxDumpSize, exceeded: errDumpTooLarge}
	for _, name := range files {
		if name == "-" {
			name = "standard input"
			input.Reader = stdin
			err = s.readText(input)
		} else {
			err = s.readFile(name, input)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return s, nil
}

// filesOf expands directories, and refuses files that are too large before any is read.
func filesOf(paths []string) (files []string, err error) {
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		found, err := filesIn(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		files = append(files, found...)
	}
	var size int64
	for _, name := range files {
		if name == "-" {
			continue
		}
		info, err := os.Stat(name)
		if err != nil {
			return nil, err
		}
		size += info.Size()
		if size > maxDumpSize {
			return nil, fmt.Errorf("%s: %w", name, errDumpTooLarge)
		}
	}
	return files, nil
}

// filesIn leaves out hidden files, such as those that macOS adds to an archive.
func filesIn(dir string) (files []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(path string, file fs.DirEntry, err error) error {
		switch {
		case err != nil, path == ".":
			return err
		case strings.HasPrefix(file.Name(), ".") && file.IsDir():
			return fs.SkipDir
		case strings.HasPrefix(file.Name(), "."), file.IsDir():
		case slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(path))):
			files = append(files, filepath.Join(dir, path))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = errors.New("the directory has no .json, .yaml or .yml file")
	}
	return files, err
}

func (s *Snapshot) readFile(name string, input *budget) error {
	file, err := os.Open(name)
	if err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	input.Reader = file
	return errors.Join(s.readText(input), file.Close())
}

func (s *Snapshot) readText(input io.Reader) error {
	text := bufio.NewReaderSize(transform.NewReader(input, unicode.BOMOverride(transform.Nop)), 32<<10)
	start, err := text.Peek(text.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	parts := yamlParts(text)
	if yaml.IsJSONBuffer(start) {
		parts = jsonParts(text)
	}
	_, err = s.read(parts)
	return err
}
