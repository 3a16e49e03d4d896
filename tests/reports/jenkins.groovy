// Plays the Jenkinsfile in plain Groovy, with a stand-in for each step: jenkins.groovy FILE CODE...
// The shell step is real. Each line printed is one build: its result, then what it published.
args.drop(1).each { code ->
    def result = 'SUCCESS', published = [], variables = [JOB_NAME: 'gpu/nightly', CODE: code]
    def steps = new Binding()
    ['pipeline', 'agent', 'triggers', 'options', 'stages', 'steps', 'script', 'post', 'always'].each {
        steps[it] = { Closure body -> body() }
    }
    ['label', 'cron', 'disableConcurrentBuilds', 'buildDiscarder', 'logRotator', 'timeout', 'deleteDir'].each {
        steps[it] = { Object[] ignored -> }
    }
    steps.environment = { body ->
        body.delegate = variables
        body.resolveStrategy = Closure.DELEGATE_ONLY
        body()
    }
    steps.stage = { name, body ->
        try { body() } catch (InterruptedException ignored) { result = 'FAILURE' }
    }
    steps.dir = { name, body -> body() }
    steps.sshUserPrivateKey = { [(it.keyFileVariable): 'the key', (it.usernameVariable): 'ops'] }
    steps.withCredentials = { bindings, body ->
        bindings.each { variables.putAll(it) }
        body()
    }
    steps.sh = { step ->
        def shell = new ProcessBuilder('sh', '-e', '-c', step.script)
        shell.environment().putAll(variables)
        shell.start().waitFor()
    }
    steps.error = { throw new InterruptedException(it) }
    steps.unstable = { result = 'UNSTABLE' }
    steps.archiveArtifacts = { published << it.artifacts }
    steps.junit = { published << it.testResults }
    new GroovyShell(steps).evaluate(new File(args[0]))
    println([result, *published].join(' '))
}
