package diagnose

import (
	"regexp"
	"slices"
	"strings"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

var plainWord = regexp.MustCompile(`^[\w./-][\w./:=@-]*$`)

// kubectl returns a command line that a POSIX shell splits into exactly these words.
func (o Options) kubectl(args ...string) string {
	words := slices.Concat([]string{"kubectl"}, args, o.Flags)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// argument returns KIND/NAME, which no name can turn into a flag.
func argument(ref snapshot.Ref) string { return strings.ToLower(string(ref.Kind)) + "/" + ref.Name }
