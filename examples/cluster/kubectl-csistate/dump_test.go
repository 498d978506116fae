package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	textunicode "golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
)

func asYAML(text string) string { return string(fixture.Must(yaml.JSONToYAML([]byte(text)))) }

func save(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// largeCluster has a fault at each end of a dump that is read in several parts.
func largeCluster() *cluster {
	c := healthyCluster()
	c.terminate(longAgo)
	c.va.Status.DetachError = &storagev1.VolumeError{Message: "naïve\n- \"quoted\" \\ text\n---\nitems:\n- a"}
	for i := range 1200 {
		name := fmt.Sprint("w", i)
		c.addWorkload(name, name, name, c.n2)
	}
	c.attach("w1199", c.n1)
	c.addPod("second", c.n1, "w1199")
	return c
}

// documents returns each object by itself, and a typed list of each kind.
func (c *cluster) documents() (objects []string, lists map[string]string) {
	items := map[string][]string{}
	versions := map[string]string{}
	for _, obj := range c.objects {
		kind := typed(obj)
		objects = append(objects, string(fixture.Must(json.Marshal(obj))))
		var untyped unstructured.Unstructured
		fixture.Check(untyped.UnmarshalJSON([]byte(objects[len(objects)-1])))
		versions[kind] = untyped.GetAPIVersion()
		delete(untyped.Object, "kind")
		delete(untyped.Object, "apiVersion")
		items[kind] = append(items[kind], string(fixture.Must(json.Marshal(untyped.Object))))
	}
	lists = map[string]string{}
	for kind := range items {
		lists[kind] = fmt.Sprintf(`{"kind":"%sList","apiVersion":%q,"items":[%s]}`,
			kind, versions[kind], strings.Join(items[kind], ","))
	}
	return objects, lists
}

func TestEveryFormOfADumpGivesTheSameResult(t *testing.T) {
	c := largeCluster()
	jsonList, yamlList := c.json(), asYAML(c.json())
	want := plugin(t, jsonList, "check", "-f", "-", atNow)
	require.Contains(t, want.stdout, "2 errors, 0 warnings")

	objects, lists := c.documents()
	var yamlObjects, typedJSON, typedYAML []string
	for _, object := range objects {
		yamlObjects = append(yamlObjects, asYAML(object))
	}
	dir := t.TempDir()
	for kind, list := range lists {
		typedJSON = append(typedJSON, list)
		typedYAML = append(typedYAML, asYAML(list))
		save(t, dir, kind+"/all.JSON", list)
	}

	crlf := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	utf16 := func(order textunicode.Endianness, text string) string {
		return fixture.Must(textunicode.UTF16(order, textunicode.UseBOM).NewEncoder().String(crlf(text)))
	}
	items, end, _ := strings.Cut(strings.TrimPrefix(yamlList, "apiVersion: v1\nitems:"), "\nkind: List")
	const foreign = `{"apiVersion":"longhorn.io/v1beta2","kind":"Node","metadata":{"name":"n1"},"spec":7,"more":[1]}`
	for name, text := range map[string]string{
		"a YAML List":             yamlList,
		"indented items":          "kind: List\napiVersion: v1\nitems:" + strings.ReplaceAll(items, "\n", "\n  ") + end,
		"JSON documents":          strings.Join(objects, "\n"),
		"YAML documents":          "%YAML 1.1\n---\n# saved\n" + strings.Join(yamlObjects, "--- # next\n") + "...\n",
		"typed JSON lists":        strings.Join(typedJSON, "\n"),
		"typed YAML lists":        strings.Join(typedYAML, "---\n"),
		"each object twice":       jsonList + jsonList,
		"a kind of the same name": jsonList + foreign,
		"YAML with CRLF":          crlf(yamlList),
		"no final line break":     strings.TrimSpace(yamlList),
		"JSON with a BOM":         "\ufeff" + crlf(jsonList),
		"YAML with a BOM":         "\ufeff" + yamlList,
		"JSON from PowerShell":    utf16(textunicode.LittleEndian, jsonList),
		"YAML from PowerShell":    utf16(textunicode.LittleEndian, yamlList),
		"big-endian UTF-16":       utf16(textunicode.BigEndian, yamlList),
	} {
		assert.Equal(t, want, plugin(t, text, "check", "-f", "-", atNow), name)
	}
	assert.Equal(t, want, plugin(t, "", "check", "-f", dir, atNow), "a directory")

	half := len(objects) / 2
	first := save(t, t.TempDir(), "first, with a comma", strings.Join(objects[:half], "\n"))
	rest := strings.Join(yamlObjects[half:], "---\n")
	assert.Equal(t, want, plugin(t, rest, "check", "-f", first, "-f", "-", atNow), "a file and standard input")
}

func TestAListThatIsCutShortAnywhereIsAnError(t *testing.T) {
	yamlList := string(fixture.Must(os.ReadFile(sample)))
	jsonList := string(fixture.Must(yaml.YAMLToJSON([]byte(yamlList))))
	for _, whole := range []string{yamlList[:strings.LastIndex(yamlList, "\nmetadata:")], jsonList} {
		for length := len(whole) - 1; length >= 0; length -= 1 + (len(whole)-length)/100 {
			result := plugin(t, whole[:length], "check", "-f", "-")
			require.Equal(t, exitError, result.code, "after %q", whole[max(0, length-60):length])
			require.Contains(t, result.stderr, "error: standard input: ")
			require.Empty(t, result.stdout)
		}
	}
}

func TestABadFileIsNamedWithTheCause(t *testing.T) {
	c := largeCluster()
	long := asYAML(c.json())
	va := asYAML(string(fixture.Must(json.Marshal(c.va))))
	lines := strings.Count(long, "\n")
	for text, want := range map[string]string{
		"":                                   "it is empty",
		"NAME   STATUS\nn1     Ready\n":      "not a Kubernetes object or list",
		`{"name": "a package"}`:              "not a Kubernetes object or list",
		`{"apiVersion": "v1"}`:               "has no kind",
		`{"kind":"List","items":[7]}`:        "cannot unmarshal number",
		`{"kind":"List","items":[}`:          "bad JSON after byte",
		c.json()[:1<<20]:                     "truncated",
		long[:len(long)-len("kind: List\n")]: "truncated",
		va[:strings.Index(va, "status:")]:    "the last VolumeAttachment has no status",
		long + "more: [\n":                   fmt.Sprint("line ", lines+1),
		"\x1f\x8b\x08\x00":                   "its name does not end in .tar.gz",
		`{"apiVersion":"v1","kind":"POD"}`:   `"POD" is not a kind of v1`,
		`{"apiVersion":"v1","kind":"Pod."}`:  `"Pod." is not a kind of v1`,
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","namespace":"Shop"}}`: "not the name of a namespace",
		long + long:       "put a line of --- between documents",
		"kind: &a [*a]\n": "aliases are not supported",
		strings.Replace(va, "attached: true", "attached: 7", 1): "VolumeAttachment " + c.va.Name,
		`{"kind":"` + strings.Repeat("x", 5<<20):                "more than 4 MiB",
		"kind: " + strings.Repeat("x", 5<<20):                   "more than 4 MiB",
		"a:\n" + strings.Repeat("- x\n", 2<<20):                 "more than 4 MiB",
	} {
		path := save(t, t.TempDir(), "dump", text)
		result := plugin(t, "", "check", "-f", sample, "-f", path)
		assert.Equal(t, exitError, result.code, want)
		assert.Contains(t, result.stderr, "error: "+path+": ")
		assert.Contains(t, result.stderr, want)
	}
	assert.Contains(t, plugin(t, "", "check", "-f", "testdata/none").stderr, "testdata/none: no such file")
	assert.Contains(t, plugin(t, "", "check", "-f", t.TempDir()).stderr, "no .json, .yaml or .yml file in it")
}

func TestADumpPastTheLimitIsRefusedBeforeItIsRead(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a.json", "b.json"} {
		require.NoError(t, os.Truncate(save(t, dir, name, "not JSON"), 4<<30+1)) // which takes no room
	}
	assert.Contains(t, plugin(t, "", "check", "-f", dir).stderr, "b.json: the dump takes more than 8 GiB")

	first, second := filepath.Join(dir, "a.json"), t.TempDir()
	require.NoError(t, os.Rename(filepath.Join(dir, "b.json"), filepath.Join(second, "b.json")))
	for _, paths := range [][]string{{first, filepath.Join(second, "b.json")}, {first, second}, {dir, second}} {
		result := plugin(t, "", "check", "-f", paths[0], "-f", paths[1])
		assert.Contains(t, result.stderr, "b.json: the dump takes more than 8 GiB", paths)
	}
}

func TestAClientsClockDoesNotMoveTheDumpsNewestTime(t *testing.T) {
	future := metav1.NewTime(now.Add(time.Hour))
	for name, misdate := range map[string]func(*cluster){
		"an Event": func(c *cluster) {
			c.event(c.pod, corev1.EventTypeNormal, "Started", "started").LastTimestamp = future
		},
		"a Node's heartbeat": func(c *cluster) { c.n2.Status.Conditions[0].LastHeartbeatTime = future },
		"a Node's condition": func(c *cluster) { c.n2.Status.Conditions[0].LastTransitionTime = future },
		"a detach error":     func(c *cluster) { c.va.Status.DetachError = &storagev1.VolumeError{Time: future} },
		"a PVC's condition": func(c *cluster) {
			c.pvc.Status.Conditions = []corev1.PersistentVolumeClaimCondition{{Type: "Other", LastProbeTime: future}}
		},
		"a Pod's condition": func(c *cluster) {
			c.addPod("other", c.n2).Status = corev1.PodStatus{
				Phase:      corev1.PodPending,
				Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, LastTransitionTime: future}},
			}
		},
	} {
		c := healthyCluster()
		c.terminate(metav1.NewTime(now.Add(-time.Minute)))
		misdate(c)
		assert.Zero(t, plugin(t, c.json(), "check", "-f", "-").code, "%s: the detach is a minute old", name)
		assert.Empty(t, plugin(t, c.json(), "check", "-f", "-", atNow).stderr, name)
	}
}

func TestTextFromObjectsStaysText(t *testing.T) {
	const text = "-a'b\" $(c) `d`; \\ \x1b[2J\a\r\n\u009b\u202e\U000e0041 é"
	c := healthyCluster()
	c.terminate(longAgo)
	c.va.Name = text
	c.va.Spec.NodeName = text
	c.va.Spec.Attacher = text
	c.va.Finalizers = []string{attach.Finalizer(text)}
	c.va.Status.DetachError = &storagev1.VolumeError{Message: text}
	for _, args := range [][]string{
		{"check"}, {"check", "-o", "json"}, {"check", "-o", "yaml"}, {"explain", "pv/disk"}, {"explain", "pv/" + text},
	} {
		result := plugin(t, c.json(), append(args, "-f", "-")...)
		assert.Contains(t, result.stdout+result.stderr, "$(c)")
		assert.False(t, strings.ContainsFunc(result.stdout+result.stderr, func(r rune) bool {
			return r != '\n' && !unicode.IsGraphic(r)
		}), args)
	}

	finding := c.check(t).Findings[1]
	assert.Equal(t, text, finding.Object.Name, "JSON has the text itself")
	words := fixture.Must(exec.Command("sh", "-c", `kubectl() { printf '<%s>' "$@"; }; `+finding.Command).Output())
	assert.Equal(t, "<csistate><repair><volumeattachment/"+text+"><--backend-detached>", string(words))
}
