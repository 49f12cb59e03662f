# $1 is maven or gradle. Both build when a command runs them, so there is only a fetch.
[ "$PHASE" = fetch ] || exit 0
# Java reads no variable for its proxy.
for scheme in http https; do
    proxy="${proxy:-} -D$scheme.proxyHost=127.0.0.1 -D$scheme.proxyPort=$PROXY_PORT"
done
export JAVA_TOOL_OPTIONS="$proxy -Dhttp.nonProxyHosts= -Duser.home=$HOME"

with_maven() {
    mirror="<mirror><id>central</id><mirrorOf>*</mirrorOf><url>$MAVEN_MIRROR</url></mirror>"
    echo "<settings><mirrors>${MAVEN_MIRROR:+$mirror}</mirrors></settings>" >"$HOME/settings.xml"
    export MAVEN_ARGS="-B -ntp -s $HOME/settings.xml -Dmaven.repo.local=${TOOLS%/*}/maven"
    export MAVEN_ARGS="$MAVEN_ARGS -Daether.connector.http.useSystemProperties=true"
    # Surefire fetches its runner only when it has a test to run.
    for pom in $(find . -name pom.xml); do
        mkdir -p "${pom%/*}/src/test/java"
        echo 'public class StubTest {}' >"${pom%/*}/src/test/java/StubTest.java"
    done
    mvn test -Dmaven.test.failure.ignore
    mvn -q dependency:go-offline || note "Some of its plugins could not be fetched."
}

# The project's own scripts are programs. This one only resolves what they name in plain text.
with_gradle() {
    cd "$(mktemp -d)"
    : >settings.gradle
    cat >build.gradle <<'END'
apply plugin: 'java'
def mirror = System.getenv('MAVEN_MIRROR')
repositories {
    if (mirror) maven { url = mirror; allowInsecureProtocol = true }
    mavenCentral()
    gradlePluginPortal()
}
def plugins = configurations.create('plugins') { extendsFrom configurations.create('named') }
System.getenv('COORDINATES').tokenize().each { name ->
    def isPlatform = name.contains('-bom:')
    def kind = name.contains('.gradle.plugin:') ? 'named' : 'testImplementation'
    dependencies.add(kind, isPlatform ? dependencies.platform(name) : name)
}
[plugins, configurations.testCompileClasspath, configurations.testRuntimeClasspath].each {
    def view = it.incoming.artifactView { lenient(true) }
    view.files.files
    view.artifacts.failures.each { println "hitch-note: ${it.message}" }
}
END
    gradle --no-daemon --quiet help >log || { cat log; exit 1; }
    grep hitch-note log || :
    mkdir -p "$GRADLE_USER_HOME/init.d"
    echo 'gradle.startParameter.offline = true' >"$GRADLE_USER_HOME/init.d/offline.gradle"
}

rm -f "$GRADLE_USER_HOME/init.d/offline.gradle"
"with_$1"
