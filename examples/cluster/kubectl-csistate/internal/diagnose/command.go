package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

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

func (o Options) deleteCommand(ref snapshot.Ref) string {
	if ref.Namespace == "" {
		return o.kubectl("delete", argument(ref))
	}
	return o.kubectl("delete", argument(ref), "--namespace="+ref.Namespace)
}

// repairCommand passes --older-than on, since repair refuses what is younger.
func (o Options) repairCommand(ref snapshot.Ref, flags ...string) string {
	if o.OlderThan != DefaultOlderThan {
		flags = append(flags, "--older-than="+o.OlderThan.String())
	}
	return o.kubectl(append([]string{"csistate", "repair", argument(ref)}, flags...)...)
}

// taintCommands add the out-of-service taint and remove it. kubectl taint takes no KIND/NAME, so there are none
// for a name that it would take for a flag or a taint.
func (o Options) taintCommands(node string) (add, remove string) {
	if len(validation.IsDNS1123Subdomain(node)) > 0 {
		return "", ""
	}
	return o.kubectl("taint", "node", node, corev1.TaintNodeOutOfService+"=nodeshutdown:NoExecute"),
		o.kubectl("taint", "node", node, corev1.TaintNodeOutOfService+"-")
}

// finalizerCommand adds a finalizer. A strategic merge keeps the others, and the UID excludes a recreated object.
func (o Options) finalizerCommand(ref snapshot.Ref, uid types.UID, finalizer string) string {
	patch := fmt.Sprintf(`{"metadata":{"uid":%q,"finalizers":[%q]}}`, uid, finalizer)
	return o.kubectl("patch", argument(ref), "--patch", patch)
}
